"""Remote write through the whole service."""

import sqlite3
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from colonnade.service.inputs.prometheus.labelled import LabelledSamples, series_key
from colonnade.service.inputs.prometheus.protobuf import varint
from colonnade.service.live.observer import Observer
from support.fleet import history, path_of, post, rules_file, scraped, stream_ids
from support.remote_write import HEADERS, STALE, body, series, write
from support.server import serving

NOW = int(time.time()) * 1000 - 60_000


def values(http, stream):
    return [point["value"] for point in history(http, stream)]


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    rules = rules_file(
        folder,
        {"match": '{__name__=~"go_.*"}', "keep": False},
        {"match": "queue", "drop_labels": ["pod"], "merge": "sum"},
    )
    with serving(folder, rules=rules, max_body_bytes=100_000) as http:
        yield http


def test_each_label_set_is_one_stream_in_whatever_order(http):
    pairs = [("__name__", "load"), ("host", 'a"\\\n温'), ("zone", "x"), ("empty", "")]
    reply = write(http, series(pairs, (NOW, 1.0)), series(pairs[2::-1], (NOW + 1, 2.0)))
    assert (reply.status_code, reply.content) == (204, b"")
    assert values(http, r'load{host="a\"\\\n温",zone="x"}') == [1.0, 2.0]
    [score] = scraped(http, "colonnade_stream_anomaly_score", "/metrics/scores", metric="load")
    unset = {"instance": "", "job": ""}  # Or a scrape would add Colonnade's own.
    assert score.labels == {"metric": "load", "host": 'a"\\\n温', "zone": "x"} | unset


def test_a_request_without_samples_succeeds(http):
    assert write(http).status_code == write(http, series("nothing")).status_code == 204
    assert "nothing" not in stream_ids(http)


def test_dropped_series_are_counted_and_make_no_stream(http):
    assert write(http, series("go_threads", (NOW, 1.0), (NOW + 1, 1.0))).status_code == 204
    assert "go_threads" not in stream_ids(http)
    assert scraped(http, "colonnade_remote_write_samples_total", outcome="dropped")[0].value == 2


@pytest.mark.parametrize(
    ("refused", "cause"),
    [
        (series([("a", "1"), ("a", "2")], (NOW, 1.0)), "twice"),
        (series({"__name__": "long", "a": "x" * 3000}, (NOW, 1.0)), "2,048 bytes"),
        (series("early", (2**63 - 1, 1.0)), "future"),
        (series("late", (-(2**63), 1.0)), "before 1970"),
    ],
    ids=["repeated label", "long id", "future", "past"],
)
def test_a_refused_series_never_fails_the_others(http, refused, cause):
    good = {"__name__": "good", "case": cause}
    reply = write(http, series(good, (NOW, 1.0)), refused, series(good, (NOW + 1, 2.0)))
    assert reply.status_code == 400
    assert cause in reply.json()["detail"] and "stored the rest" in reply.json()["detail"]
    assert values(http, f'good{{case="{cause}"}}') == [1.0, 2.0]


@pytest.mark.parametrize("name", ["tardy", "tardy_total"])
def test_history_that_overlaps_live_samples_is_stored_once_and_counted(http, name):
    def counts():
        found = scraped(http, "colonnade_remote_write_samples_total")
        return Counter({one.labels["outcome"]: int(one.value) for one in found})

    samples = [(NOW + 1000 * step, 3.0 * step) for step in range(6)]
    write(http, series(name, *samples[4:])).raise_for_status()
    before, is_counter = counts(), name.endswith("_total")
    write(http, series(name, *samples)).raise_for_status()
    assert counts() - before == Counter(point=4 - is_counter, absorbed=is_counter, repeated=2)
    stored, before = history(http, name), counts()
    assert values(http, name) == ([3.0] * 5 if is_counter else [value for _, value in samples])
    write(http, series(name, *samples)).raise_for_status()
    assert history(http, name) == stored and counts() - before == Counter(repeated=6)


def test_a_sample_behind_a_point_from_another_route_is_kept(http):
    post(http, "shared", [NOW / 1000 + 2], [2.0])
    assert write(http, series("shared", (NOW + 1000, 1.0))).status_code == 204
    assert values(http, "shared") == [1.0, 2.0]


def test_an_early_sample_blocks_no_series(http):
    now = int(time.time()) * 1000
    for step in range(12):
        stamp = now + 540_000 if step == 6 else now - 1000 * (12 - step)
        write(http, series("hasty", (stamp, step)), series("hasty_total", (stamp, 2 * step)))
    assert values(http, "hasty") == [*range(6), *range(7, 12), 6]
    assert values(http, "hasty_total")[:-1] == pytest.approx([2.0] * 10)
    assert {one["status"] for one in history(http, "hasty_total")} == {"warming_up"}


def test_another_source_shares_the_rules_and_may_name_its_counters(http):
    keys = [
        series_key({"__name__": "sent"}, counter=True),
        series_key({"__name__": "polled_total"}, counter=False),
        series_key({"__name__": "go_gone"}),
        series_key({"__name__": "torn", "a": "\ud800"}),
    ]
    samples = LabelledSamples.of(keys, [0, 1, 2, 3] * 2, [NOW] * 4 + [NOW + 2000] * 4, range(8))
    [(_, why)] = http.portal.call(http.app.state.remote_write.ingest, lambda: samples)
    assert "UTF-8" in why and "go_gone" not in stream_ids(http)
    assert (values(http, "sent"), values(http, "polled_total")) == ([2.0], [1.0, 5.0])


def test_a_stream_of_named_fields_does_not_fail_the_others(http):
    http.put(path_of("named"), json={"fields": ["a", "b"]}).raise_for_status()
    write(http, series("named", (NOW, 1.0)), series("beside", (NOW, 1.0)))
    assert values(http, "beside") == [1.0]


def test_a_bad_clock_does_not_block_a_counter(http):
    write(http, series("clock_total", (NOW, 0.0), (NOW * 1000, 5.0)))
    write(http, series("clock_total", (NOW + 1000, 7.0)))
    assert values(http, "clock_total") == [7.0]


VALID = series("untouched", (NOW, 1.0))
VERSION_2 = "application/x-protobuf;proto=io.prometheus.write.v2.Request"


@pytest.mark.parametrize(
    ("content", "headers", "status", "cause"),
    [
        (b"", {}, 400, "Snappy"),
        (VALID, {}, 400, "Snappy"),
        (body(VALID, b"\x0a\x7f"), {}, 400, "WriteRequest"),
        (body(VALID * 10_000), {}, 413, "unpacks to"),
        (varint(4_000_000_000) + b"\x00a", {}, 413, "unpacks to"),
        (bytes(100_001), {}, 413, "100,000 bytes"),
        (body(VALID), {"Content-Encoding": "zstd"}, 415, "snappy"),
        (body(VALID), {"Content-Type": VERSION_2}, 400, "write.v2.Request"),
        (body(VALID), {"Content-Type": f"{VERSION_2}3"}, 415, "prometheus.WriteRequest"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_bad_body_is_explained_and_changes_nothing(http, content, headers, status, cause):
    reply = http.post("/api/v1/write", content=content, headers=HEADERS | headers)
    assert reply.status_code == status and cause in reply.json()["detail"]
    assert "untouched" not in stream_ids(http)


def test_a_failed_commit_asks_for_a_retry_which_loses_nothing(http, monkeypatch):
    def full_disk(*_):
        raise sqlite3.OperationalError("database or disk is full")

    write(http, series("retried_total", (NOW, 10.0)))
    second = series("retried_total", (NOW + 1000, 15.0))
    with monkeypatch.context() as patch:
        patch.setattr("colonnade.service.store.alerts.insert", full_disk)
        assert write(http, second).status_code == 503
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda _: write(http, second).status_code, range(4))) == {204}
    write(http, series("retried_total", (NOW + 2000, 16.0)))
    assert values(http, "retried_total") == [5.0, 1.0]


def test_a_busy_server_answers_503_since_prometheus_drops_on_429(http, monkeypatch):
    monkeypatch.setattr("colonnade.service.live.core._LONGEST_TAIL", -1)
    assert write(http, VALID).status_code == 503


def test_series_from_parallel_requests_merge(http):
    def send(pod, step):
        write(http, series({"__name__": "queue", "pod": pod}, (NOW + step * 1000, 2.0)))

    with ThreadPoolExecutor(3) as pool:
        for step in range(4):
            list(pool.map(send, "abc", [step] * 3))
    assert values(http, "queue") == [6.0] * 3


def test_a_stale_marker_takes_a_stream_out_of_the_scrape(http):
    def listed():
        return len(scraped(http, "colonnade_stream_anomaly_score", "/metrics/scores", metric="pod"))

    write(http, series("pod", (NOW, 1.0)))
    assert listed() == 1
    write(http, series("pod", (NOW + 1, 1.0), (NOW + 2, STALE)))
    assert listed() == 0
    write(http, series("pod", (NOW + 3, 2.0)))
    assert listed() == 1 and values(http, "pod") == [1.0, 1.0, 2.0]


def test_a_deleted_stream_can_be_backfilled(http):
    write(http, series("again_total", (NOW, 50.0), (NOW + 1000, 51.0)))
    http.delete(path_of("again_total")).raise_for_status()
    write(http, series("again_total", (NOW - 2000, 0.0), (NOW - 1000, 9.0)))
    assert values(http, "again_total") == [9.0]


def test_a_failed_deletion_forgets_nothing_and_its_retry_forgets_for_good(tmp_path):
    class FullDisk(Observer):
        def removed(self, connection, ids):
            raise sqlite3.OperationalError("database or disk is full")

    names = "kept_total", "gone_total"
    with serving(tmp_path) as http:
        write(http, *(series(name, (NOW, 50.0), (NOW + 1000, 51.0)) for name in names))
        http.app.state.core.observers.append(FullDisk())
        assert [http.delete(path_of(name)).status_code for name in names] == [507, 507]
        http.app.state.core.observers.pop()
        http.delete(path_of("gone_total")).raise_for_status()
        write(http, series("kept_total", (NOW + 2000, 53.0)))
        assert values(http, "kept_total") == [1.0, 2.0]
    with serving(tmp_path) as http:
        write(http, series("gone_total", (NOW - 2000, 0.0), (NOW - 1000, 9.0))).raise_for_status()
        assert values(http, "gone_total") == [9.0]


def test_a_counter_continues_after_a_restart(tmp_path):
    with serving(tmp_path) as http:
        write(http, series("x_total", (NOW, 100.0)))
    with serving(tmp_path) as http:
        write(http, series("x_total", (NOW, 100.0), (NOW + 2000, 110.0)))
        assert values(http, "x_total") == [5.0]


def test_a_series_that_ended_stays_so_after_a_restart(tmp_path):
    ending, resuming = [(NOW, 1.0), (NOW + 1, 2.0), (NOW + 2, STALE)], (NOW + 3, 3.0)
    with serving(tmp_path) as http:
        write(http, *(series(name, *ending) for name in ("gone", "gone_total", "back", "back_sum")))
        write(http, series("back", resuming), series("back_sum", resuming))
    with serving(tmp_path) as http:
        scores = scraped(http, "colonnade_stream_anomaly_score", "/metrics/scores")
        assert {one.labels["metric"] for one in scores} == {"back", "back_sum"}


def test_a_full_pool_takes_rollouts_whose_old_and_new_pods_share_requests(tmp_path):
    def pods(rollout, step, value):
        labels = [{"__name__": "x_total", "pod": f"{rollout}{n}"} for n in "abcd"]
        return [series(each, (NOW + 1000 * step, value)) for each in labels]

    with serving(tmp_path, max_streams=4) as http:
        write(http, *pods(0, 1, 1.0), *pods(0, 2, 2.0))
        for rollout in range(1, 11):
            first = 3 * rollout
            for step in range(first, first + 3):
                old = pods(rollout - 1, step, STALE if step == first + 2 else step)
                assert write(http, *pods(rollout, step, step), *old).status_code == 204
        assert len(stream_ids(http)) == 44
        assert all(values(http, f'x_total{{pod="5{n}"}}') == [1.0] * 4 for n in "abcd")


def test_a_full_pool_refuses_only_new_series(tmp_path):
    crowd = [series(f"new{number}", (NOW, 1.0)) for number in range(5)]
    with serving(tmp_path, max_streams=2) as http:
        write(http, series("old", (NOW, 1.0)))
        reply = write(http, *crowd, series("old", (NOW + 1, 2.0)), series({}, (NOW, 1.0)))
        assert reply.status_code == 400 and "pool is full" in reply.json()["detail"]
        assert values(http, "old") == [1.0, 2.0]
        outcomes = scraped(http, "colonnade_remote_write_samples_total")
        counts = {one.labels["outcome"]: one.value for one in outcomes if one.value}
        taken = len(stream_ids(http)) + 1
        assert counts == {"point": taken, "refused": 8 - taken}
