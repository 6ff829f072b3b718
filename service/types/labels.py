"""Label sets, and the PromQL text that names and selects them.

A stream's id is its label set, written as Prometheus prints it, so labels need no storage and a
stream can be fed by remote write and by any other route alike.
"""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Self

NAME = "__name__"

Labels = Mapping[str, str]

_METRIC = re.compile(r"[a-zA-Z_:][a-zA-Z0-9_:]*")
_LABEL = re.compile(r"[a-zA-Z_][a-zA-Z0-9_]*")
_STRING = r""""(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*`"""
_SELECTOR = re.compile(rf"({_METRIC.pattern})?\s*+(?:\{{(.*)\}})?", re.DOTALL)
_MATCHER = re.compile(
    rf"\s*({_LABEL.pattern}|{_STRING})\s*(?:(=~|!~|!=|=)\s*({_STRING})\s*)?(?:,\s*|\Z)"
)
_PLAIN_TEXT = r'[^"\\\x00-\x1f]++'
_PLAIN_PAIR = re.compile(rf'({_LABEL.pattern})="({_PLAIN_TEXT})"')
_PLAIN_ID = re.compile(rf'({_METRIC.pattern})\{{(?:{_LABEL.pattern}="{_PLAIN_TEXT}"(?:,|\}}\Z))+')
_ESCAPE = re.compile(r"""\\(u00[0-9a-f]{2}|[\\"'bfnrt])""")
_quote = json.JSONEncoder(ensure_ascii=False).encode


def stream_id(labels: Labels) -> str:
    name = labels.get(NAME, "")
    parts = [
        f"{label if _LABEL.fullmatch(label) else _quote(label)}={_quote(value)}"
        for label, value in sorted(labels.items())
        if label != NAME
    ]
    if name and not _METRIC.fullmatch(name):
        name, parts = "", [_quote(name), *parts]
    return f"{name}{{{','.join(parts)}}}" if parts else name


def parse_series(text: str) -> dict[str, str]:
    """The labels of one series, however it is spaced and ordered."""
    terms = selector_terms(text)
    if any(operator != "=" for _, operator, _ in terms):
        raise ValueError(f"{text[:80]!r} is not one series: give each label with =")
    return {label: value for label, _, value in terms if value}


def labels_of(stream: str) -> dict[str, str]:
    """In order of name, however the id spaces and orders them.

    An id that does not read as one series is a metric name with no other labels.
    """
    if "{" not in stream:
        return {NAME: stream}
    if stream[-1] == "}" and (plain := _PLAIN_ID.fullmatch(stream)):  # Most ids, and far quicker.
        labels = {NAME: plain[1], **dict(pairs := sorted(_PLAIN_PAIR.findall(stream)))}
        return labels if len(labels) > len(pairs) else {NAME: stream}
    name, brace, rest = stream.partition("{")  # PromQL would refuse a name such as `cpu.load`.
    try:
        terms = [(NAME, "=", name.strip())] * bool(name.strip()) + selector_terms(brace + rest)
    except ValueError:
        return {NAME: stream}
    is_series = len({label for label, operator, _ in terms if operator == "="}) == len(terms)
    labels = {label: value for label, _, value in sorted(terms) if value}
    return labels if is_series and labels else {NAME: stream}


def exported(stream: str, own: Labels) -> dict[str, str]:
    """A stream's labels as any Prometheus or Alertmanager takes them, with `own` added.

    The metric's name becomes the label `metric`. A label whose name is taken gets the prefix
    `exported_`, as it would in a scrape. Two ids can spell the same labels, so one that
    `stream_id` did not write is added as `stream`, lest they pass for one series or alert.
    """
    labels = labels_of(stream)
    if labels != {NAME: stream} and stream_id(labels) != stream:
        own = {"stream": stream, **own}
    result = {"metric": labels.pop(NAME, stream), **own}
    for label, value in labels.items():
        name = label if is_label_name(label) else _classic_name(label)
        while name in result:
            name = f"exported_{name}"
        result[name] = value
    return result


@lru_cache(4096)
def label_name(attribute: str) -> str:
    """What an OpenTelemetry attribute, such as `k8s.pod.name`, is called in an id."""
    return re.sub(r"[^a-zA-Z0-9_]|^(?=[0-9])", "_", attribute)


def is_label_name(text: str) -> bool:
    return bool(_LABEL.fullmatch(text)) and not text.startswith("__")


def is_metric_name(text: str) -> bool:
    return bool(_METRIC.fullmatch(text))


def fits(stream: str, pattern: str) -> bool:
    """Ids may hold brackets and question marks, so only the star is special."""
    return fnmatchcase(stream, pattern.replace("[", "[[]").replace("?", "[?]"))


def _classic_name(label: str) -> str:
    name = re.sub(r"[^a-zA-Z0-9_]", "_", label)
    return name if is_label_name(name) else f"exported_{name}"


@dataclass(frozen=True)
class Matcher:
    label: str
    pattern: re.Pattern[str]
    wanted: bool


@dataclass(frozen=True)
class Selector:
    """A PromQL series selector, such as `up{job=~"api|web",env!="test"}`."""

    matchers: tuple[Matcher, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        matchers = []
        for label, operator, value in selector_terms(text):
            # Python would take these for other patterns, and match nothing without a word.
            if "~" in operator and re.search(r"\[:\^?[a-z]+:\]", value):
                raise ValueError(f"{value[:60]!r}: write a class such as [[:digit:]] as [0-9]")
            try:
                pattern = re.compile(value if "~" in operator else re.escape(value), re.DOTALL)
            except (re.error, OverflowError, RecursionError) as error:
                raise ValueError(f"{value[:60]!r} is not a regular expression: {error}") from None
            matchers.append(Matcher(label, pattern, "!" not in operator))
        return cls(tuple(matchers))

    def matches(self, labels: Labels) -> bool:
        return all(
            bool(matcher.pattern.fullmatch(labels.get(matcher.label, ""))) == matcher.wanted
            for matcher in self.matchers
        )


def selector_terms(text: str) -> list[tuple[str, str, str]]:
    """Each label, operator and value of a selector."""
    fault = ValueError(f'{text[:80]!r} is not a selector such as up{{job="api",pod=~"web-.*"}}')
    whole = _SELECTOR.fullmatch(text.strip())
    if not whole or not whole[0]:
        raise fault
    terms = [(NAME, "=", whole[1])] if whole[1] else []
    inside, at = (whole[2] or "").strip(), 0
    while at < len(inside):
        term = _MATCHER.match(inside, at)
        if not term or (not term[2] and _LABEL.fullmatch(term[1])):
            raise fault
        label, at = _unquote(term[1]), term.end()
        terms.append((label, term[2], _unquote(term[3])) if term[2] else (NAME, "=", label))
    return terms


def _unquote(text: str) -> str:
    if text[0] not in "\"'`":
        return text
    if text[0] == "`":
        return text[1:-1]
    # Other escapes stay as they are, so "a\.b" is the regular expression that it looks like.
    return _ESCAPE.sub(lambda m: "'" if m[1] == "'" else json.loads(f'"{m[0]}"'), text[1:-1])
