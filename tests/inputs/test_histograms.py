"""Histograms of each kind become a rate and quantiles, which agree with Prometheus's own."""

import math
import time
from datetime import datetime

import numpy as np
import pytest
from opentelemetry.exporter.otlp.proto.common.metrics_encoder import encode_metrics
from opentelemetry.sdk.metrics import Histogram, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.metrics.view import (
    ExplicitBucketHistogramAggregation,
    ExponentialBucketHistogramAggregation,
)
from opentelemetry.sdk.resources import Resource

from colonnade.service.inputs.histograms.buckets import Explicit, Exponential, add_up
from colonnade.service.types.problems import Problem
from support.fleet import history, path_of, rules_file, stream_ids
from support.prometheus import PROMETHEUS, needs_prometheus, running
from support.remote_write import STALE, native, series, write, write_second
from support.server import serving

BOUNDS = [0.05, 0.1, 0.2, 0.5, 1, 2.5]
STEP = 15_000
START = (int(time.time()) - 1800) * 1000
RULES = (
    {"match": '{__name__=~"classic.*|native.*"}', "quantiles": [0.1, 0.5, 0.99]},
    {"match": '{__name__=~".*merged.*"}', "drop_labels": ["pod"]},
)


@pytest.fixture(scope="module")
def http(tmp_path_factory):
    folder = tmp_path_factory.mktemp("histograms")
    with serving(folder, rules=rules_file(folder, *RULES)) as http:
        yield http


def points(http, stream):
    """Values by their time in milliseconds."""
    found = history(http, stream) if stream in stream_ids(http) else []
    return {
        round(1000 * datetime.fromisoformat(p["timestamp"]).timestamp()): p["value"] for p in found
    }


def median(http, name):
    return points(http, f'{name}{{quantile="0.5"}}')


def classic(labels, at, seen, bounds=BOUNDS):
    """A series for each bucket. `seen` are all the values so far, or None for stale markers."""
    labels = labels | {"__name__": f"{labels['__name__']}_bucket"}
    return [
        series(
            labels | {"le": le}, (at, STALE if seen is None else sum(v <= float(le) for v in seen))
        )
        for le in [*map(str, bounds), "+Inf"]
    ]


def exponential(labels, at, seen, schema=3):
    indices, counts = np.unique(np.ceil(np.log2(seen) * 2**schema), return_counts=True)
    return [native(labels, at, dict(zip(map(int, indices), map(int, counts), strict=True)), schema)]


def scrapes(name, encode, offsets, count=8):
    """For each round, each pod's messages. One pod is slow, and one restarts."""
    random, seen = np.random.default_rng(1), [[] for _ in offsets]
    for step in range(count):
        messages = []
        for pod, offset in enumerate(offsets):
            seen[pod] = [] if (pod, step) == (1, 5) else seen[pod]
            seen[pod] += random.lognormal(-2 + (pod == 2), 0.7, 200 + 100 * pod).tolist()
            labels = {"__name__": name, "pod": str(pod)}
            messages += encode(labels, START + STEP * step + offset, seen[pod])
        yield messages


@needs_prometheus
def test_quantiles_agree_with_prometheus(tmp_path, http):
    flags = "--web.enable-remote-write-receiver", "--enable-feature=native-histograms"
    flags += ("--storage.tsdb.path=data",)
    cases = {
        "classic_merged": (classic, (0, 0, 0), "sum by (le) (irate({}_bucket[1m]))", 1e-9),
        "classic_merged_apart": (
            classic,
            (0, 4000, 9000),
            "sum by (le) (irate({}_bucket[1m]))",
            1e-9,
        ),
        # Before version 3, Prometheus interpolates linearly in a bucket, which is 9% wide here.
        "native_merged": (exponential, (0, 0, 0), "sum(rate({}[20s]))", 1e-3),
    }
    random = np.random.default_rng(0)
    with running(tmp_path / "prometheus", PROMETHEUS, {}, *flags) as prometheus:
        for name, (encode, offsets, rates, tolerance) in cases.items():
            for messages in scrapes(name, encode, offsets):
                assert (reply := write(prometheus, *messages)).is_success, reply.text
                for shard in np.array_split(random.permutation(len(messages)), 3):
                    write(http, *(messages[at] for at in shard)).raise_for_status()
            for share in ("0.1", "0.5", "0.99"):
                ours = points(http, f'{name}{{quantile="{share}"}}')
                assert list(ours) == [START + STEP * step for step in range(1, 8)]
                for at, value in ours.items():
                    query = f"histogram_quantile({share}, {rates.format(name)})"
                    reply = prometheus.get(
                        "/api/v1/query", params={"query": query, "time": at / 1000}
                    )
                    (theirs,) = reply.json()["data"]["result"]
                    assert value == pytest.approx(float(theirs["value"][1]), rel=tolerance), name
            assert list(points(http, f"{name}:rate").values())[-1] == pytest.approx(900 / 15)
    assert not [stream for stream in stream_ids(http) if "_bucket" in stream]


def test_exponential_buckets_interpolate_on_a_log_scale_and_merge_at_the_coarser_one():
    fine, coarse = Exponential(1, 0, 0, {1: 1, 2: 1}, {}), Exponential(0, 0, 0, {1: 2}, {})
    assert coarse.quantile(0.5) == pytest.approx(math.sqrt(2))
    assert add_up([(fine, 1), (coarse, 2)]) == Exponential(0, 0, 0, {1: 6}, {})
    signed = Exponential(0, 0.5, 2, {1: 1}, {2: 1})
    wanted = [-math.sqrt(8), -0.25, 0, 2]
    assert [signed.quantile(q) for q in (0.125, 0.375, 0.5, 1)] == pytest.approx(wanted)
    wide = add_up([(Exponential(0, 1, 1, {}, {}), 1), (Exponential(0, 0, 0, {0: 1, 1: 1}, {}), 1)])
    assert wide == Exponential(0, 1, 2, {1: 1}, {})
    mixed = add_up([(Explicit((1, 2), (1, 2, 3)), 1), (Explicit((2, 4), (1, 1, 1)), 1)])
    assert mixed == Explicit((2,), (3, 4)) and mixed.quantile(0.99) == 2


@pytest.mark.parametrize("temporality", ["CUMULATIVE", "DELTA"])
@pytest.mark.parametrize("kind", ["explicit", "exponential"])
def test_the_sdks_histograms_feed_streams(http, kind, temporality):
    aggregation = {
        "explicit": ExplicitBucketHistogramAggregation(list(range(0, 1000, 10))),
        "exponential": ExponentialBucketHistogramAggregation(),
    }[kind]
    preferred = {Histogram: AggregationTemporality[temporality]}
    reader, name = (
        InMemoryMetricReader(preferred, {Histogram: aggregation}),
        f"{kind}_{temporality.lower()}",
    )
    provider = MeterProvider([reader], Resource({}), shutdown_on_exit=False)
    duration = provider.get_meter("test").create_histogram(name)
    for level in (10, 100, 300):
        for value in np.linspace(level, 3 * level, 201):
            duration.record(value)
        time.sleep(0.01)
        body = encode_metrics(reader.get_metrics_data()).SerializeToString()
        reply = http.post(
            "/v1/metrics", content=body, headers={"Content-Type": "application/x-protobuf"}
        )
        assert (reply.status_code, reply.content) == (200, b"")
    assert list(median(http, name).values())[-2:] == pytest.approx([200, 600], rel=0.01)
    p99 = points(http, f'{name}{{quantile="0.99"}}')
    assert list(p99.values())[-1] == pytest.approx(894, rel=0.02)
    (before, _), (last, rate) = list(points(http, f"{name}:rate").items())[-2:]
    assert rate == pytest.approx(201_000 / (last - before), rel=0.2)


def test_a_failure_and_a_restart_in_mid_scrape_change_no_point(tmp_path, http, monkeypatch):
    name, rules = "classic_merged_again", rules_file(tmp_path, *RULES)
    rounds = list(scrapes(name, classic, (0, 4000, 9000)))
    write(http, *(one for messages in rounds for one in messages)).raise_for_status()
    shards = [messages[shard::2] for messages in rounds for shard in range(2)]

    async def refuse(submission, *given, **keywords):
        if len(submission):
            monkeypatch.undo()
            raise Problem(503, "restarting", "a group is restarting")
        return await working(submission, *given, **keywords)

    with serving(tmp_path, rules=rules) as first:
        working = first.app.state.core.write
        monkeypatch.setattr(first.app.state.core, "write", refuse)
        statuses = [write(first, *shard).status_code for shard in shards[:7] for _ in range(2)]
        assert statuses.count(503) == 1 and set(statuses) == {204, 503}
    with serving(tmp_path, rules=rules) as second:
        for shard in shards[7:]:
            write(second, *shard).raise_for_status()
        assert median(second, name) == median(http, name) and len(median(http, name)) == 7


def test_pods_come_and_go_and_history_may_come_last(http):
    def send(step, *pods, value=0.15):
        for pod in pods:
            labels = {"__name__": "native_merged_pods", "pod": pod.strip("!")}
            at = START + STEP * step
            stale = [native(labels, at, {}, total=STALE)]
            messages = stale if "!" in pod else exponential(labels, at, [value] * (step + 1))
            write(http, *messages).raise_for_status()

    for step in range(10, 30):  # One vanishes with no marker, one ends with it, and one is new.
        send(
            step,
            *["a"] * (step < 14),
            *["b"] * (step < 22),
            *["b!"] * (step == 22),
            *["c"] * (step > 18),
        )
    for step in range(4):
        send(step, "a")
    steps = [(at - START) // STEP for at in median(http, "native_merged_pods")]
    assert steps == [1, 2, 3, *range(11, 30)]

    http.delete(path_of('native_merged_pods{quantile="0.5"}')).raise_for_status()
    for step in (30, 31):
        send(step, "d")
    assert list(median(http, "native_merged_pods")) == [START + 31 * STEP]


def test_buckets_may_change_and_a_quiet_interval_is_a_missing_point(http):
    labels = {"__name__": "classic_alone"}
    write(http, *classic(labels, START, [0.15]), *classic(labels, START + STEP, [0.15] * 2))
    write(http, *classic(labels, START + 2 * STEP, None))  # A failed scrape.
    gone = classic(labels, START + 3 * STEP, None)[1]
    write(http, gone, *classic(labels, START + 3 * STEP, [0.15] * 3, [0.05, *BOUNDS[2:]]))
    write(http, *classic(labels, START + 4 * STEP, [0.15] * 3, [0.05, *BOUNDS[2:]]))
    assert list(median(http, "classic_alone").values()) == pytest.approx([0.15, 0.125, None])

    for at in (START, START + STEP):  # Without `quantiles`, each bucket is a stream.
        write(http, *classic({"__name__": "unasked"}, at, [1], bounds=[]))
    assert points(http, 'unasked_bucket{le="+Inf"}') == {START + STEP: 0}


def test_remote_write_2_brings_samples_starts_and_histograms(http):
    custom = {"schema": -53, "custom_values": [1.0, 3.0]}
    reply = write_second(
        http,
        ({"__name__": "second_total", "job": "a"}, [(START, 10), (START + 10_000, 20)], []),
        ({"__name__": "second_total", "job": "a"}, [(START + 20_000, 400, START + 12_000)], []),
        (
            {"__name__": "second"},
            [],
            [(START, {0: 1}, custom), (START + STEP, {0: 1, 1: 30}, custom)],
        ),
    )
    kinds = "Samples", "Histograms", "Exemplars"
    written = [reply.headers[f"X-Prometheus-Remote-Write-{kind}-Written"] for kind in kinds]
    assert (reply.status_code, written) == (204, ["3", "2", "0"])
    assert list(points(http, 'second_total{job="a"}').values()) == [1, 50]
    assert median(http, "second") == points(http, "second:rate") == {START + STEP: 2}


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (native({"__name__": "bad"}, START, {0: -1}), "not negative"),
        (native({"__name__": "bad"}, START, {0: 1}, schema=99), "schema or scale 99"),
        (native({"__name__": "bad"}, START, {5: 1}, schema=-53), "no bound"),
        (native({"__name__": "bad"}, START + 10**9, {0: 1}), "in the future"),
        (native({"job": "bad"}, START, {0: 1}), "needs a name"),
        (series({"__name__": "classic_bad_bucket", "le": "x"}, (START, 1)), "must be a number"),
        (series({"__name__": "classic_bad_bucket", "le": "1"}, (START, math.nan)), "finite"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_bad_histogram_is_named_and_the_rest_stored(http, message, cause):
    reply = write(http, message, series(f"good_{len(cause)}", (START, 1)))
    assert reply.status_code == 400 and cause in reply.json()["detail"]
    assert points(http, f"good_{len(cause)}") == {START: 1}
