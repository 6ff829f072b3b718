"""OpenTelemetry's metrics, as OTLP over HTTP brings them, read into labelled samples."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import accumulate
from typing import NamedTuple

import numpy as np
import orjson
from google.protobuf import json_format
from google.protobuf.message import DecodeError
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.common.v1.common_pb2 import AnyValue, KeyValue
from opentelemetry.proto.metrics.v1 import metrics_pb2 as metrics

from colonnade.service.alerting.rules import Rules
from colonnade.service.inputs.bodies import MAX_VALUES, Reserve, malformed, too_many_values
from colonnade.service.inputs.histograms.buckets import (
    Buckets,
    Explicit,
    Exponential,
    HistogramSample,
    Snapshot,
    Temporality,
)
from colonnade.service.inputs.otlp_deltas import Deltas, Sample
from colonnade.service.inputs.otlp_resources import Resources, Source
from colonnade.service.inputs.prometheus.labelled import STALE, LabelledSamples, series_key
from colonnade.service.inputs.prometheus.protobuf import count_nested, nested
from colonnade.service.types.labels import NAME, label_name
from colonnade.service.types.problems import quote, too_large

PROTOBUF, JSON = "application/x-protobuf", "application/json"
EXPANSION = 16  # The parsed message is about this many times the body's size.

_MS = 1_000_000  # Nanoseconds.
_TEMPORALITIES: dict[int, Temporality] = {
    metrics.AGGREGATION_TEMPORALITY_DELTA: "delta",
    metrics.AGGREGATION_TEMPORALITY_CUMULATIVE: "cumulative",
}
_INSTANCE_ATTRIBUTES = ("service.instance.id", "k8s.pod.name", "host.name")
_INDISTINCT = "another has the same series and time; give each sender a service.instance.id"

_DataPoint = (
    metrics.NumberDataPoint | metrics.HistogramDataPoint | metrics.ExponentialHistogramDataPoint
)
_Shared = tuple[tuple[str, str], ...]


class _Point(NamedTuple):
    labels: dict[str, str]
    milliseconds: int
    value: float | Snapshot
    start: int


class _Reported(NamedTuple):
    """One resource's points of one metric."""

    resource: int  # A hash of its attributes.
    source: Source
    is_counter: bool
    is_delta: bool
    points: list[_Point]


class Export:
    """One request. `unread` counts the points that `read` leaves out, by cause."""

    def __init__(self, body: bytes, form: str, rules: Rules, most_points: int) -> None:
        self.unread: Counter[str] = Counter()
        self.collisions: list[str] = []
        self._body, self._form = body, form
        self._rules, self._most_points, self._points = rules, most_points, 0

    def read(
        self, reserve: Reserve, resources: Resources, deltas: Deltas
    ) -> tuple[LabelledSamples, LabelledSamples | None]:
        """Its samples, and any zeros that earlier exports are now seen to have left out."""
        taken: dict[tuple[bytes, int], Sample] = {}
        # By resource: the times of its points, and its deltas.
        sent: dict[int, tuple[set[int], list[Sample]]] = defaultdict(lambda: (set(), []))
        for shared, reports in self._reports(self._parse(reserve)).items():
            sources = [report.source for report in reports]
            places = resources.place(
                dict(shared), sources, self._rules.peer_labels, self.collisions
            )
            for own, report in zip(places, reports, strict=True):
                times, own_deltas = sent[report.resource]
                times.add(report.source.last)
                for labels, time, value, start in report.points:
                    key = series_key(_joined(labels, own), report.is_counter)
                    first = taken.setdefault((key, time), one := Sample(key, time, value, start))
                    if first is not one and repr(first.value) != repr(value):  # For NaN.
                        self.unread[_INDISTINCT] += 1
                    if report.is_delta:
                        own_deltas.append(one)
        zeros = [zero for resource, own in sent.items() for zero in deltas.zeros(resource, *own)]
        return _columns(taken.values(), self.unread.total()), _columns(zeros) if zeros else None

    def _parse(self, reserve: Reserve) -> ExportMetricsServiceRequest:
        # An empty message takes two bytes in the body, and a hundred once it is parsed.
        if len(body := self._body) > 2 * MAX_VALUES:
            is_json = self._form == JSON
            count = body.count(b"{") if is_json else count_nested(np.frombuffer(body, np.uint8))
            if count > MAX_VALUES:
                raise too_many_values()
        reserve(EXPANSION * len(body))
        request = ExportMetricsServiceRequest()
        try:
            if self._form == JSON:
                json_format.Parse(self._body, request, ignore_unknown_fields=True)
            else:
                request.ParseFromString(self._body)
        except (DecodeError, json_format.ParseError, UnicodeDecodeError) as error:
            raise malformed(f"the body is not OTLP metrics: {quote(str(error))}") from None
        return request

    def _reports(self, request: ExportMetricsServiceRequest) -> dict[_Shared, list[_Reported]]:
        """By the metric's name and the resource's labels."""
        reports: dict[_Shared, list[_Reported]] = defaultdict(list)
        for resource in request.resource_metrics:
            given = {each.key: _text(each.value) for each in resource.resource.attributes}
            shared = self._labels_of_resource(given).items()
            sender = hash(frozenset(given.items()))
            for scope in resource.scope_metrics:
                attributes = given | {"otel.scope.name": scope.scope.name}
                for metric in scope.metrics:
                    if report := self._report(metric, sender, attributes):
                        name = re.sub(r"[^a-zA-Z0-9_:]|^(?=[0-9])", "_", metric.name)
                        reports[*shared, (NAME, name)].append(report)
        return reports

    def _labels_of_resource(self, given: dict[str, str]) -> dict[str, str]:
        wanted = filter(given.get, self._rules.resource_labels)
        labels = {label_name(key): given[key] for key in wanted}
        service = filter(None, map(given.get, ("service.namespace", "service.name")))
        instance = next(filter(None, map(given.get, _INSTANCE_ATTRIBUTES)), "")
        identity = {"job": "/".join(service), "instance": instance}
        return labels | {name: value for name, value in identity.items() if value}

    def _report(
        self, metric: metrics.Metric, resource: int, attributes: dict[str, str]
    ) -> _Reported | None:
        if (kind := metric.WhichOneof("data")) is None:
            return None
        data = getattr(metric, kind)
        temporality = _TEMPORALITIES.get(getattr(data, "aggregation_temporality", 0))
        if not metric.name or not (kind == "gauge" or temporality):
            why = "summaries are not scored" if kind == "summary" else "no name or no temporality"
            self.unread[why] += len(data.data_points)
            return None
        self._count(len(data.data_points))
        points = []
        for point in data.data_points:
            try:
                value = self._value(point, temporality)
            except ValueError as error:
                self.unread[str(error)] += 1
            else:
                time, start = point.time_unix_nano // _MS, point.start_time_unix_nano // _MS
                points.append(_Point(_labels(point.attributes), time, value, start))
        if not points:
            return None
        series = frozenset(hash(tuple(point.labels.items())) for point in points)
        times = [point.milliseconds for point in points]
        source = Source(attributes, series, min(times), max(times))
        is_counter = temporality == "cumulative" and metric.sum.is_monotonic
        return _Reported(resource, source, is_counter, temporality == "delta", points)

    def _count(self, points: int) -> None:
        self._points += points
        if self._points > self._most_points:
            most = f"{self._most_points:,} points and buckets"
            raise too_large(f"a request may hold {most}; send less at once")

    def _value(self, point: _DataPoint, temporality: Temporality | None) -> float | Snapshot:
        start, time = point.start_time_unix_nano, point.time_unix_nano
        if not time:
            raise ValueError("no time or no value")
        if point.flags & metrics.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
            return STALE if isinstance(point, metrics.NumberDataPoint) else Snapshot(None)
        if temporality == "delta" and not 0 < start < time:
            raise ValueError("a delta needs a start before its end")
        if not isinstance(point, metrics.NumberDataPoint):
            began = min(start // _MS, time // _MS - 1) if temporality == "delta" else start // _MS
            return Snapshot(self._buckets(point), temporality or "cumulative", began)
        if (form := point.WhichOneof("value")) is None:
            raise ValueError("no time or no value")
        value = float(getattr(point, form))
        return value * 1e9 / (time - start) if temporality == "delta" else value

    def _buckets(
        self, point: metrics.HistogramDataPoint | metrics.ExponentialHistogramDataPoint
    ) -> Buckets:
        if isinstance(point, metrics.HistogramDataPoint):
            self._count(max(len(point.bucket_counts), len(point.explicit_bounds)))
            counts = accumulate(point.bucket_counts or [point.count])
            return Explicit.checked(point.explicit_bounds, counts)
        self._count(len(point.positive.bucket_counts) + len(point.negative.bucket_counts))
        # OpenTelemetry numbers a bucket by its lower bound, and Prometheus by its upper.
        sides = (
            {
                at: float(count)
                for at, count in enumerate(side.bucket_counts, side.offset + 1)
                if count
            }
            for side in (point.positive, point.negative)
        )
        return Exponential(
            point.scale, point.zero_threshold, float(point.zero_count), *sides
        ).checked()


def _columns(samples: Iterable[Sample], dropped: int = 0) -> LabelledSamples:
    numbers, histograms = [], []
    for one in samples:
        if isinstance(one.value, Snapshot):
            histograms.append(HistogramSample(one.key, one.milliseconds, one.value))
        else:
            numbers.append(one)
    keys, times, values, starts = zip(*numbers, strict=True) if numbers else [()] * 4
    series = np.arange(len(keys))
    return LabelledSamples.of(keys, series, times, values, dropped, starts, histograms)


def response(form: str, rejected: int, causes: list[str]) -> bytes:
    """A full success is an empty message."""
    message = ExportMetricsServiceResponse()
    if rejected or causes:
        message.partial_success.rejected_data_points = rejected
        message.partial_success.error_message = "; ".join(causes)
    if form == JSON:
        return json_format.MessageToJson(message, indent=None).encode()
    return message.SerializeToString()


def failure(form: str, detail: str) -> bytes:
    """A google.rpc.Status, whose code OTLP does not use."""
    return orjson.dumps({"message": detail}) if form == JSON else nested(2, detail)


def _labels(attributes: Iterable[KeyValue]) -> dict[str, str]:
    """Where two keys become one name, their values are joined, so the series stay apart."""
    labels: dict[str, str] = {}
    for key, value in sorted((each.key, _text(each.value)) for each in attributes):
        name = label_name(key)
        labels[name] = f"{labels[name]};{value}" if name in labels else value
    return labels


def _joined(own: dict[str, str], shared: dict[str, str]) -> dict[str, str]:
    """A point's label whose name is taken gets the prefix `exported_`, as it would in a scrape."""
    labels = own | shared
    for name in sorted(own.keys() & shared.keys()):
        if (value := own[name]) != shared[name]:
            while name in labels:
                name = f"exported_{name}"
            labels[name] = value
    return labels


def _text(value: AnyValue) -> str:
    plain = _plain(value)
    return plain if isinstance(plain, str) else orjson.dumps(plain).decode()


def _plain(value: AnyValue) -> object:
    match kind := value.WhichOneof("value"):
        case None:
            return ""
        case "array_value":
            return [_plain(each) for each in value.array_value.values]
        case "kvlist_value":
            return {each.key: _plain(each.value) for each in value.kvlist_value.values}
        case "bytes_value":
            return value.bytes_value.hex()
    return getattr(value, kind)
