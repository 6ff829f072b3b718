"""OpenTelemetry's metrics, as OTLP over HTTP brings them, read into labelled samples."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from math import isnan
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

from colonnade.service.inputs.bodies import MAX_VALUES, Reserve, malformed, too_many_values
from colonnade.service.inputs.otlp_resources import Resources, Source, label_name
from colonnade.service.inputs.prometheus.labelled import STALE_MARKER, LabelledSamples, series_key
from colonnade.service.inputs.prometheus.protobuf import count_nested, nested
from colonnade.service.types.labels import NAME
from colonnade.service.types.problems import quote, too_large

PROTOBUF, JSON = "application/x-protobuf", "application/json"
EXPANSION = 16  # The parsed message is about this many times the body's size.

_STALE = float(np.array(STALE_MARKER).view(np.float64))
_INSTANCE_ATTRIBUTES = ("service.instance.id", "k8s.pod.name", "host.name")
_INDISTINCT = "another has the same series and time; give each sender a service.instance.id"

_Shared = tuple[tuple[str, str], ...]


class _Point(NamedTuple):
    labels: dict[str, str]
    milliseconds: int
    value: float


class _Reported(NamedTuple):
    """One resource's points of one metric."""

    source: Source
    is_counter: bool
    points: list[_Point]


class Export:
    """One request. `unread` counts the points that `read` leaves out, by cause."""

    def __init__(
        self, body: bytes, form: str, resource_labels: Collection[str], most_points: int
    ) -> None:
        self.unread: Counter[str] = Counter()
        self.collisions: list[str] = []
        self._body, self._form = body, form
        self._resource_labels, self._most_points, self._points = resource_labels, most_points, 0

    def read(self, reserve: Reserve, resources: Resources) -> LabelledSamples:
        values: dict[tuple[bytes, int], float] = {}
        for shared, reports in self._reports(self._parse(reserve)).items():
            sources = [report.source for report in reports]
            places = resources.place(dict(shared), sources, self.collisions)
            for own, (_, is_counter, points) in zip(places, reports, strict=True):
                for labels, time, value in points:
                    key = series_key(_joined(labels, own), is_counter)
                    if values.setdefault((key, time), value) != value and not isnan(value):
                        self.unread[_INDISTINCT] += 1
        keys, times = [key for key, _ in values], [time for _, time in values]
        series, dropped = np.arange(len(keys)), self.unread.total()
        return LabelledSamples.of(keys, series, times, list(values.values()), dropped)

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
            for scope in resource.scope_metrics:
                attributes = given | {"otel.scope.name": scope.scope.name}
                for metric in scope.metrics:
                    if report := self._report(metric, attributes):
                        name = re.sub(r"[^a-zA-Z0-9_:]|^(?=[0-9])", "_", metric.name)
                        reports[*shared, (NAME, name)].append(report)
        return reports

    def _labels_of_resource(self, given: dict[str, str]) -> dict[str, str]:
        labels = {label_name(key): given[key] for key in self._resource_labels if given.get(key)}
        service = filter(None, map(given.get, ("service.namespace", "service.name")))
        instance = next(filter(None, map(given.get, _INSTANCE_ATTRIBUTES)), "")
        identity = {"job": "/".join(service), "instance": instance}
        return labels | {name: value for name, value in identity.items() if value}

    def _report(self, metric: metrics.Metric, attributes: dict[str, str]) -> _Reported | None:
        if (kind := metric.WhichOneof("data")) is None:
            return None
        given, temporality = getattr(metric, kind).data_points, metric.sum.aggregation_temporality
        is_delta = temporality == metrics.AGGREGATION_TEMPORALITY_DELTA
        is_cumulative = temporality == metrics.AGGREGATION_TEMPORALITY_CUMULATIVE
        if not metric.name or not (kind == "gauge" or is_delta or is_cumulative):
            is_other = metric.name and kind != "sum"
            why = "only gauges and sums are scored" if is_other else "no name or no temporality"
            self.unread[why] += len(given)
            return None
        self._points += len(given)
        if self._points > self._most_points:
            raise too_large(f"a request may hold {self._most_points:,} points; send less at once")
        points = [
            _Point(_labels(point.attributes), point.time_unix_nano // 1_000_000, value)
            for point in given
            if (value := self._value(point, is_delta)) is not None
        ]
        if not points:
            return None
        series = frozenset(hash(tuple(point.labels.items())) for point in points)
        times = [point.milliseconds for point in points]
        source = Source(attributes, series, min(times), max(times))
        return _Reported(source, is_cumulative and metric.sum.is_monotonic, points)

    def _value(self, point: metrics.NumberDataPoint, is_delta: bool) -> float | None:
        start, time = point.start_time_unix_nano, point.time_unix_nano
        if time and point.flags & metrics.DATA_POINT_FLAGS_NO_RECORDED_VALUE_MASK:
            return _STALE
        if not time or (form := point.WhichOneof("value")) is None:
            self.unread["no time or no value"] += 1
            return None
        if is_delta and not 0 < start < time:
            self.unread["a delta needs a start before its end"] += 1
            return None
        value = float(getattr(point, form))
        return value * 1e9 / (time - start) if is_delta else value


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
