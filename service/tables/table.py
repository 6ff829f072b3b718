"""A long table, scored in your own process."""

from collections.abc import Mapping
from typing import Any

from colonnade.kernels.devices import choose_device
from colonnade.service.detect.detector import read_settings
from colonnade.service.tables.columns import Names, Roles, read_rows, require_frame
from colonnade.service.tables.scoring import score_rows


def score_table(
    table: Any,
    stream: Names = "sensor",
    time: str | None = "timestamp",
    value: Names = None,
    *,
    device: str = "auto",
    shape: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Any:
    """Score a data frame that has a row for each stream and time, in any order.

    `stream` names the column or columns that tell streams apart, or is None for one stream. `value`
    is one column, by default `value`, or a list of columns that are a stream's fields. Other
    keywords are as for `Detector`. Gives the same kind of frame, with columns of results added.
    """
    parsed, model = read_settings(shape, settings)
    frame, roles = require_frame(table, "the table"), Roles.of(stream, time, value, parsed)
    chosen = choose_device(device).device
    return score_rows(read_rows(frame, roles), roles, parsed, model, chosen).joined_to(frame)
