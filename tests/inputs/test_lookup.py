"""The compiled merge and search of series agree with Python's sets."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from colonnade.service.inputs.prometheus.late_samples import KEPT
from colonnade.service.inputs.prometheus.lookup import merge, order_by
from colonnade.service.inputs.prometheus.rates import SERIES
from colonnade.service.inputs.prometheus.series import Records, SeriesTable

names = st.lists(st.tuples(st.integers(-2, 2), st.integers(-3, 3)), max_size=12)


def records(pairs, time):
    made = np.zeros(len(pairs), SERIES)
    made["stream"], made["key"] = np.reshape(pairs, (-1, 2)).T
    made["time"] = time
    return made


@given(known=names, new=names)
def test_a_merge_prefers_what_is_known(known, new):
    blanks = records(new, time=0)
    order = order_by(blanks["stream"], blanks["key"])
    table = records(sorted(set(known)), time=1)
    merged, places = merge(table, table["stream"].copy(), blanks, order)
    expected = [(*pair, pair in known) for pair in sorted({*known, *new}) if pair[0] in dict(new)]
    assert merged[["stream", "key", "time"]].tolist() == expected
    assert merged[["stream", "key"]][places].tolist() == new


@given(updates=st.lists(names, max_size=4))
def test_the_table_stays_sorted_and_keeps_each_latest_record(updates):
    table, latest = SeriesTable(), {}
    for time, pairs in enumerate(updates):
        table.update(Records(records(sorted(set(pairs)), time), np.empty(0, KEPT)))
        latest |= dict.fromkeys(pairs, time)
    expected = [(*pair, latest[pair]) for pair in sorted(latest)]
    assert table._series.records[["stream", "key", "time"]].tolist() == expected
