"""Orders streams by how much they need a person, with Python only for those that may."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from colonnade.service.live.ids import Integers
from colonnade.service.live.registry import Registry
from colonnade.service.query.streams import page_by_id
from colonnade.service.store.progress import FEWEST_NULLS
from colonnade.service.store.rows import Table
from colonnade.service.types import clock

RECENT_SECONDS = 86_400
NULLS_SECONDS = 3600  # Shorter runs are common, as in the quantiles of a quiet route.


def page_by_attention(
    registry: Registry,
    handles: Integers,
    urgency: Mapping[str, int],
    mutes: Callable[[Sequence[str]], list[bool]],
    start: int,
    stop: int,
) -> Integers:
    """By `urgency`, by the latest alert of the last day, by nulls; the muted and the rest by id.

    Scores play no part: they are as high for a spike that `direction` ignores, and never rest.
    """
    last_alert = registry.progress["last_alert"]
    levels = np.zeros(len(last_alert), np.int64)
    levels[registry.find(list(urgency))] = list(urgency.values())
    levels[list(registry.damaged)] = levels.max() + 1
    leads = (levels[handles] > 0) | (last_alert[handles] >= clock.ago(RECENT_SECONDS))
    leads[_sends_only_nulls(registry.progress, handles)] = True
    places = np.flatnonzero(leads)
    in_window = mutes(registry.ids_of(handles[places]))
    muted = [registry.settings[handle].mute for handle in handles[places].tolist()]
    leads[places[np.logical_or(in_window, muted)]] = False
    first = handles[leads]
    first = first[np.lexsort((last_alert[first], levels[first]))[::-1]]
    skipped = len(first)
    rest = page_by_id(registry.table, handles[~leads], max(start - skipped, 0), stop - skipped)
    return np.concatenate([first[start:stop], rest])


def _sends_only_nulls(progress: Table, handles: Integers) -> Integers:
    """The places of those that have never had a value, or not for long, and have not stopped."""
    places = np.flatnonzero(progress["nulls"][handles] >= FEWEST_NULLS)
    own = progress.take(handles[places])
    has_lasted = own["last_time"] - own["first_null"] >= NULLS_SECONDS * clock.SECOND
    goes_on = own["last_arrival"] >= clock.ago(RECENT_SECONDS)
    return places.compress(goes_on & (has_lasted | (own["scored"] == 0)))
