"""OTLP over HTTP, from the OpenTelemetry SDK's own exporter and from made-up requests."""

import gzip
import json
import time
from itertools import product

from google.rpc.status_pb2 import Status
from opentelemetry.exporter.otlp.proto.http import Compression
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.sdk.metrics import Counter, MeterProvider
from opentelemetry.sdk.metrics.export import AggregationTemporality, InMemoryMetricReader
from opentelemetry.sdk.resources import Resource

from colonnade.service.inputs import otlp
from support.fleet import history, incidents, rules_file, scraped, stream_ids
from support.remote_write import nested
from support.server import Server, serving

JSON = {"Content-Type": "application/json"}
START = 1_700_000_000


def test_the_sdks_exporter_feeds_gauges_and_both_kinds_of_sum(tmp_path):
    with Server(tmp_path, "--api-key", "sesame", "--max-streams", "8") as server:
        server.http.headers["Authorization"] = key = "Bearer sesame"
        exporter = OTLPMetricExporter(
            f"{server.url}/v1/metrics", headers={"Authorization": key}, compression=Compression.Gzip
        )
        for temporality in (AggregationTemporality.CUMULATIVE, AggregationTemporality.DELTA):
            reader = InMemoryMetricReader({Counter: temporality})
            identity = {"service.name": "shop", "service.instance.id": temporality.name}
            provider = MeterProvider([reader], Resource(identity), shutdown_on_exit=False)
            meter = provider.get_meter("test")
            orders, depth = meter.create_counter("shop.orders"), meter.create_gauge("queue.depth")
            for step in range(4):
                orders.add(7, {"http.route": '/a"b'})
                depth.set(10 + step)
                time.sleep(0.05)
                assert exporter.export(reader.get_metrics_data()).name == "SUCCESS"

            own = f'instance="{temporality.name}",job="shop"'
            depths = history(server.http, f"queue_depth{{{own}}}")
            assert [point["value"] for point in depths] == [10, 11, 12, 13]
            rates = history(server.http, rf'shop_orders{{http_route="/a\"b",{own}}}')
            assert len(rates) == (3 if temporality.name == "CUMULATIVE" else 4)
            assert all(0 < point["value"] <= 7 / 0.049 for point in rates)
        assert len(stream_ids(server.http)) == 4


def point(second, value, **more):
    return {"timeUnixNano": f"{START + second}000000000", "asInt": str(value), **more}


def request(*metrics):
    given = {"service.name": "a", "service.namespace": "ns", "host.name": "h", "cloud.region": "eu"}
    attributes = [{"key": key, "value": {"stringValue": text}} for key, text in given.items()]
    scopes = [{"metrics": metrics, "unknownField": 1}]
    return {"resourceMetrics": [{"resource": {"attributes": attributes}, "scopeMetrics": scopes}]}


def test_json_meets_the_rules_and_what_is_not_scored_is_a_partial_success(tmp_path):
    def sum_of(name, temporality, monotonic, *points):
        kind = {"aggregationTemporality": temporality, "isMonotonic": monotonic}
        return {"name": name, "sum": kind | {"dataPoints": points}}

    def began(second):
        return {"startTimeUnixNano": f"{START + second}000000000"}

    # The first restart has passed the last count already. The second has run for only a second.
    restarting = (0, 10, 100), (0, 20, 150), (22, 30, 400), (22, 40, 900), (49, 50, 500)
    since = began(0)
    rules = {"drop_labels": ["instance"], "match": "other"}, {"match": "noise", "keep": False}
    file = rules_file(tmp_path, *rules, resource_labels=["cloud.region"])
    with serving(tmp_path, rules=file) as http:
        scored = (
            sum_of("total", 2, True, point(0, 100), point(10, 150), point(20, 20)),
            sum_of("restarts", 2, True, *(point(t, n, **began(s)) for s, t, n in restarting)),
            sum_of("level_total", 2, False, point(0, 5), point(10, 3), point(20, 0, flags=1)),
            sum_of("delta", 1, True, point(10, 50, **since)),
        )
        for _ in range(2):  # A retry changes nothing.
            assert http.post("/v1/metrics", json=request(*scored)).json() == {}
        labels = '{cloud_region="eu",instance="h",job="ns/a"}'
        found = {s: [point["value"] for point in history(http, s)] for s in stream_ids(http)}
        wanted = {
            "total": [5, 2],
            "level_total": [5, 3],
            "delta": [5, 0],  # The resource went on without it.
            "restarts": [5, 50, 50, 100],
        }
        assert found == {name + labels: values for name, values in wanted.items()}

        for seconds in ((10, 20, 50), (30,), (40,)):  # The restart is among late samples.
            own = [point(t, n, **began(s)) for s, t, n in restarting if t in seconds]
            http.post("/v1/metrics", json=request(sum_of("late", 2, True, *own)))
        assert [point["value"] for point in history(http, f"late{labels}")][:3] == [5, 50, 50]
        for start, second, count in restarting[3::-1]:  # Each waits for the one before it.
            own = point(second, count, **began(start))
            http.post("/v1/metrics", json=request(sum_of("reversed", 2, True, own)))
        assert [point["value"] for point in history(http, f"reversed{labels}")] == [5, 50, 50]
        for second, count, start in ((20, 400, 12), (10, 150, 0)):
            own = point(second, count, **began(start))
            http.post("/v1/metrics", json=request(sum_of("first", 2, True, own)))
        assert [point["value"] for point in history(http, f"first{labels}")] == [50]

        left_out = (
            {"name": "latency", "summary": {"dataPoints": [{}, {}]}},
            {"name": "noise", "gauge": {"dataPoints": [point(0, 1)]}},
            {"name": "future", "gauge": {"dataPoints": [point(10**9, 1)]}},
            sum_of("delta", 1, True, point(20, 50)),
        )
        reply = http.post("/v1/metrics", json=request(*scored, *left_out)).json()["partialSuccess"]
        assert reply["rejectedDataPoints"] == "5"
        for cause in ("summaries", "the rules drop", "in the future", "needs a start"):
            assert cause in reply["errorMessage"]


def test_a_bad_request_gets_otlps_own_error(tmp_path):
    protobuf = {"Content-Type": otlp.PROTOBUF}
    with serving(tmp_path, max_body_bytes=20 << 20) as http:
        reply = http.post("/v1/metrics", content=b"\xff\xff", headers=protobuf)
        assert (reply.status_code, reply.headers["Content-Type"]) == (400, otlp.PROTOBUF)
        assert "not OTLP metrics" in Status.FromString(reply.content).message
        for body in (b"\xff", b"[", b"[" * 100_000, b"3", json.dumps({"resourceMetrics": 1})):
            reply = http.post("/v1/metrics", content=body, headers=JSON)
            assert reply.status_code == 400 and "not OTLP metrics" in reply.json()["message"]
        large = gzip.compress(bytes((20 << 20) + 1))
        zipped = protobuf | {"Content-Encoding": "gzip"}
        assert http.post("/v1/metrics", content=large, headers=zipped).status_code == 413
        assert http.post("/v1/metrics", content=b"a,b").status_code == 415
        assert http.post("/v1/metrics", headers=protobuf).content == b""
        hollow = nested(1, nested(2, b"\x12\x00" * (9 << 20)))
        reply = http.post("/v1/metrics", content=hollow, headers=protobuf)
        assert reply.status_code == 413 and b"values" in reply.content
        assert stream_ids(http) == []
        wordy = request({"name": "a", "description": "x" * (9 << 20), "gauge": gauge(0, 1)})
        assert http.post("/v1/metrics", json=wordy).json() == {} and len(stream_ids(http)) == 1


def listed(attributes):
    return [{"key": key, "value": {"stringValue": text}} for key, text in attributes.items()]


def gauge(second, value, **attributes):
    return {"dataPoints": [point(second, value, attributes=listed(attributes))]}


def resource(attributes, name, points, scope=""):
    scopes = [{"scope": {"name": scope}, "metrics": [{"name": name, "gauge": points}]}]
    return {"resource": {"attributes": listed(attributes)}, "scopeMetrics": scopes}


def send(http, *resources):
    reply = http.post("/v1/metrics", json={"resourceMetrics": resources}).raise_for_status()
    return reply.json().get("partialSuccess", {})


def stored(http, name):
    streams = [stream for stream in stream_ids(http) if stream.startswith(name)]
    return {s.removeprefix(name): [point["value"] for point in history(http, s)] for s in streams}


def test_resources_stay_apart_and_keep_their_ids_across_a_restart(tmp_path):
    def deployment(name, second, value, metric="ready"):
        attributes = {"k8s.deployment.name": name, "k8s.deployment.uid": f"u-{name}"}
        return resource(attributes, metric, gauge(second, value))

    def tenant(name, second, value):
        return resource({"service.name": "s", "tenant": name}, "jobs", gauge(second, value))

    with serving(tmp_path) as http:
        reply = send(http, *(deployment(name, 0, value) for value, name in enumerate("abc")))
        assert "'k8s.deployment.name' is now a label" in reply["errorMessage"]
        assert "rejectedDataPoints" not in reply
        assert not send(http, deployment("a", 0, 1, "apart"))
        assert send(http, deployment("b", 5, 2, "apart"))
        # Until the first comes back, the second might be its successor.
        assert not send(http, tenant("x", 0, 1)) and not send(http, tenant("y", 5, 2))
        assert "'tenant'" in send(http, tenant("x", 10, 1))["errorMessage"]
        assert scraped(http, "colonnade_otlp_collisions_total")[0].value == 3
    with serving(tmp_path) as http:
        for value, name in enumerate("cba", 3):
            assert not send(http, deployment(name, 20, value))
        assert not send(http, deployment("b", 20, 2, "apart"), tenant("y", 20, 2))
        assert not send(http, deployment("a", 20, 1, "apart"), tenant("x", 20, 1))
        a, b, c = (f'{{k8s_deployment_name="{name}"}}' for name in "abc")
        assert stored(http, "ready") == {a: [0, 5], b: [1, 4], c: [2, 3]}
        assert stored(http, "apart") == {"": [1, 1], b: [2, 2]}
        assert stored(http, "jobs") == {'{job="s"}': [1, 2, 1, 1], '{job="s",tenant="y"}': [2]}


def test_only_series_that_collide_get_more_labels(tmp_path):
    own = {"service.name": "s", "host.name": "h"}
    labels = 'instance="h",job="s"'
    with serving(tmp_path) as http:
        for restart in range(3):
            changing = {"process.pid": str(restart), "service.version": f"1.{restart}"}
            assert not send(http, resource(own | changing, "restarted", gauge(10 * restart, 1)))
        assert stored(http, "restarted") == {f"{{{labels}}}": [1, 1, 1]}

        queues = [resource(own | {"cloud.region": q}, "depth", gauge(0, 1, q=q)) for q in "ab"]
        assert not send(http, *queues)
        assert set(stored(http, "depth")) == {f'{{{labels},q="{q}"}}' for q in "ab"}

        assert not send(http, *(resource(own, "runs", gauge(0, 1, job=job)) for job in "abs"))
        exported = {f'{{exported_job="{job}",{labels}}}' for job in "ab"}
        assert set(stored(http, "runs")) == {f"{{{labels}}}", *exported}

        assert send(http, *(resource({}, "calls", gauge(0, 1), scope) for scope in "ab"))
        assert set(stored(http, "calls")) == {f'{{otel_scope_name="{s}"}}' for s in "ab"}

        reply = send(http, *(resource(own, "twins", gauge(0, value)) for value in (1, 1, 2)))
        assert reply["rejectedDataPoints"] == "1" and "service.instance.id" in reply["errorMessage"]


def test_exports_that_come_out_of_order_are_all_kept(tmp_path):
    cumulative = {"aggregationTemporality": 2, "isMonotonic": True}
    with serving(tmp_path) as http:
        for step in (1, 0, 2, 5, 3, 6, 4):
            own = [point(10 * step, 5 * step * (step + 1))]
            gauge = {"name": "depth", "gauge": {"dataPoints": own}}
            counter = {"name": "orders", "sum": {"dataPoints": own, **cumulative}}
            assert http.post("/v1/metrics", json=request(gauge, counter)).json() == {}
        depths, rates = ([p["value"] for p in history(http, one)] for one in stream_ids(http))
    assert depths == [0, 10, 30, 60, 100, 150, 210]
    assert rates == [1, 2, 3, 4, 4, 6]  # The fifth overtook two, so it is the mean of three.


def test_pods_that_export_at_their_own_times_are_peers(tmp_path):
    rule = {"peers_across": ["instance", "k8s.pod.name"]}
    with serving(
        tmp_path, rules=rules_file(tmp_path, rule, resource_labels=["k8s.pod.name"])
    ) as http:
        for minute, pod in product(range(14), range(5)):
            second, rate = 60 * minute + 11 * pod, 40 if pod == 2 else 10
            since = {"startTimeUnixNano": f"{START + second - 60}000000000"}
            total, delta = point(second, rate * second), point(second, rate * 60, **since)
            own = {"service.instance.id": f"id-{pod}", "k8s.pod.name": f"pod-{pod}"}
            export = resource(own, "depth", gauge(second, rate))
            export["scopeMetrics"][0]["metrics"] += [
                {
                    "name": name,
                    "sum": {
                        "aggregationTemporality": kind,
                        "isMonotonic": True,
                        "dataPoints": [one],
                    },
                }
                for name, kind, one in (("total", 2, total), ("delta", 1, delta))
            ]
            assert not send(http, export)
        labels = 'instance="id-2",k8s_pod_name="pod-2"'
        assert {one["summary"] for one in incidents(http)} == {
            f"{name}{{{labels}}}: unlike its 4 peers, 40 where about 10 was expected"
            for name in ("depth", "total", "delta")
        }


def test_the_first_of_the_pods_that_collide_is_a_peer_too(tmp_path):
    with serving(tmp_path, rules=rules_file(tmp_path, {"peers_across": ["container.id"]})) as http:
        for minute, pod in product(range(14), range(5)):
            own = {"service.name": "s", "container.id": f"pod-{pod}", "process.pid": str(pod)}
            send(http, resource(own, "depth", gauge(60 * minute + 11 * pod, 10 if pod else 40)))
        [one] = incidents(http)
        assert (one["stream"], one["peers"]) == ('depth{container_id="pod-0",job="s"}', 5)


def deltas(pod, second, count):
    """A minute's export. As from an SDK, one in which nothing was counted has only the gauge."""
    export = resource({"service.instance.id": str(pod)}, "threads", gauge(second, 8))
    since = {"startTimeUnixNano": f"{START + second - 60}000000000"}
    buckets = {"explicitBounds": [1], "bucketCounts": [count, 0]}
    for name, kind, more in (("calls", "sum", {}), ("took", "histogram", buckets)):
        data = {"aggregationTemporality": 1, "dataPoints": [point(second, count, **since, **more)]}
        export["scopeMetrics"][0]["metrics"] += [{"name": name, kind: data}] * (count > 0)
    return export


def test_a_pod_that_leaves_out_its_deltas_is_idle_and_one_that_sends_nothing_is_gone(tmp_path):
    rules = {"peers_across": ["instance"]}, {"match": 'calls{instance="1"}', "keep": False}
    with serving(tmp_path, rules=rules_file(tmp_path, *rules)) as http:
        for minute, pod in product(range(16), range(9)):
            if pod != 2 or minute < 3:
                count = 0 if pod < 2 and minute >= 3 else 600
                reply = send(http, deltas(pod, 60 * minute + 6 * pod, count))
                assert bool(reply) == (pod == 1 and minute < 3)  # Only what was sent is rejected.
        idle = {'calls{instance="0"}', 'took:rate{instance="0"}', 'took:rate{instance="1"}'}
        assert {(one["stream"], one["value"]) for one in incidents(http)} == {(s, 0) for s in idle}


def test_a_delta_is_zero_only_if_an_export_came_without_it(tmp_path):
    def part(second, count, metrics):
        export = deltas(0, second, count)
        export["scopeMetrics"][0]["metrics"] = export["scopeMetrics"][0]["metrics"][metrics]
        return export

    with serving(tmp_path) as http:
        send(http, deltas(0, 0, 60))
        send(http, deltas(0, 60, 0))
        send(http, deltas(0, 120, 120))
        send(http, deltas(0, 300, 180))  # Two exports were lost.
        send(http, part(360, 240, slice(1)))  # A Collector splits this one.
        send(http, deltas(0, 420, 0), part(360, 240, slice(1, None)))
        for second in range(430, 570, 10):  # The gauge comes more often.
            send(http, deltas(0, second, 0))
        assert stored(http, "calls") == {'{instance="0"}': [1, 0, 2, 3, 4, 0, 0]}
        for second in (3900, 3960, 4020, 4080, 4140):
            send(http, deltas(0, second, 0))
        assert history(http, 'calls{instance="0"}')[-1]["timestamp"].startswith("2023-11-14T23:19")
