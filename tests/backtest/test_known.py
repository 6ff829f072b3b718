"""The file of known incidents, as people write it."""

import pytest

from colonnade.service.backtest.known import microseconds, read_known
from colonnade.service.files.read_options import ReadOptions


def read(tmp_path, text, **options):
    (path := tmp_path / "known.csv").write_text(text)
    known, _ = read_known(path, ReadOptions(**options))
    return [(one.name, one.start, (one.end - one.start) / 60e6, one.match) for one in known]


@pytest.mark.parametrize(
    "text",
    [
        'start,end,match,name\n2026-01-20T09:30:00Z,2026-01-20T10:00:00Z,"{job=""db""}",Disk\n'
        "2026-01-14T08:00:00Z,,,Deploy\n",
        "Outages of January\n\nTitle;Started at;Resolved at;Selector\n"
        'Deploy;14.01.2026 08:00;;\nDisk;20.01.2026 09:30;20.01.2026 10:00;{job="db"}\n',
        "Start date\tStart time\tEnd date\tEnd time\tStream\tSummary\n"
        "1/14/2026\t8:00 AM\t\t\t\tDeploy\n"
        '1/20/2026\t9:30 AM\t1/20/2026\t10:00 AM\t{job="db"}\tDisk\n',
        "Date,Start,End,Series,Name\n2026-01-14,08:00,,,Deploy\n"
        '2026-01-20,09:30,10:00,{job="db"},Disk\n',
        '[{"start": 1768377600, "name": "Deploy"},'
        '{"start": 1768901400, "end": 1768903200, "name": "Disk", "match": "{job=\\"db\\"}"}]',
    ],
)
def test_any_spelling_gives_the_same_incidents(tmp_path, text):
    assert read(tmp_path, text) == [
        ("Deploy", microseconds("2026-01-14T08:00"), 60, ""),
        ("Disk", microseconds("2026-01-20T09:30"), 30, '{job="db"}'),
    ]


def test_a_date_is_its_whole_day_in_the_zone(tmp_path):
    found = read(
        tmp_path, "start,end\n2026-01-14,2026-01-15\n2026-01-20,\n", time_zone="Asia/Tokyo"
    )
    assert [one[1:3] for one in found] == [
        (microseconds("2026-01-13T15:00"), 2880),
        (microseconds("2026-01-19T15:00"), 1440),
    ]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("when,name\n2026-01-14 08:00,a\n", "needs a heading `start`"),
        ("start,end\n", "no incidents"),
        ("start,end\n2026-01-14 08:00,2026-01-14 07:00\n", "line 2 ends before it starts"),
        ("start,end\n2026-01-14 08:00,09:00\n", "'09:00' has no date"),
        ("start,name\n2026-01-14 08:00,a\nlunchtime,b\n2026-01-15 08:00,c\n", "line 3.*lunchtime"),
        ("start,name\n2026-01-14 08:00,a\n,b\n2026-01-15 08:00,c\n", "line 3 has no start"),
        ("start,match\n2026-01-14 08:00,{job=db}\n", "line 2: .* is not a selector"),
        ("start\n01/02/2026 08:00\n03/02/2026 08:00\n04/05/2026 08:00\n", "--date-order"),
    ],
)
def test_a_fault_is_named(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text)
