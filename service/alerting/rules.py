"""The rules file: which series are watched, with what settings, and who hears of incidents."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, HttpUrl, StrictBool, ValidationError, field_validator, model_validator

from colonnade.service.alerting.sections import (
    OWN_PREFIX,
    Duration,
    Endpoint,
    LabelName,
    Match,
    Pause,
    Prometheus,
    Query,
    Receiver,
    Section,
    named,
)
from colonnade.service.types.labels import (
    NAME,
    Labels,
    Selector,
    label_name,
    labels_of,
    selector_terms,
    stream_id,
)
from colonnade.service.types.scopes import Scope, ScopeIndex, members
from colonnade.service.types.settings import Settings, duration_seconds

COUNTER_SUFFIXES = ("_total", "_count", "_sum", "_bucket")
_SOME_SERVER = {"prometheus": {"url": "http://localhost"}}  # To check an included file alone.

QUANTILES = (0.5, 0.99)

Merge = Literal["mean", "sum", "max"]
Share = Annotated[float, Field(gt=0, le=1, strict=True)]


class RulesError(ValueError):
    """The message names the file, the place in it and the fault."""


class Rule(Section):
    """Applies to what both `match` and `stream` select; with neither, to everything."""

    match: Match = Field(None, description="A PromQL selector.", examples=['up{job="api"}'])
    stream: str | None = Field(None, description="A pattern for the id; `*` is any text.")
    keep: StrictBool | None = Field(None, description="False drops the series.")
    counter: StrictBool | None = Field(None, description="Whether to score the series' rate.")
    drop_labels: tuple[str, ...] = Field((), description="Labels left out of the stream's id.")
    merge: Merge | None = Field(None, description="How series that share a stream combine.")
    quantiles: tuple[Share, ...] | None = Field(
        None, max_length=20, description="What a histogram gives, beside its rate."
    )
    settings: dict[str, Any] = Field({}, description="Settings for the stream.")
    resolve_after: Duration | None = Field(None, description="The calm that ends an incident.")
    silence_after: Duration | None = Field(None, description="The silence that opens one.")
    labels: dict[LabelName, str] = Field({}, description="Added to notifications.")
    group_by: tuple[str, ...] | None = Field(None, description="Labels that relate streams.")
    peers_across: tuple[str, ...] | None = Field(
        None, description="Streams whose ids differ only in these labels are compared."
    )

    @cached_property
    def selector(self) -> Selector:
        return Selector(()) if self.match is None else Selector.parse(self.match)

    @property
    def scope(self) -> Scope:
        return Scope(self.selector, self.stream)

    @field_validator("settings")
    @classmethod
    def _check_settings(cls, settings: dict[str, Any]) -> dict[str, Any]:
        Settings.parse(settings)
        return settings

    @field_validator("drop_labels", "group_by", "peers_across")
    @classmethod
    def _add_otlp_names(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """`k8s.pod.name` arrives as it is by remote write, and as `k8s_pod_name` by OTLP."""
        return names and tuple(dict.fromkeys([*names, *map(label_name, names)]))

    @model_validator(mode="after")
    def _check_dropped_labels(self) -> Self:
        if NAME in self.drop_labels:
            raise ValueError(f"{NAME} cannot be dropped")
        for key in ("drop_labels", "peers_across"):
            if patterns := [label for label in getattr(self, key) or () if set(label) & set("*|")]:
                raise ValueError(f"{key} takes names, and {patterns[0][:60]!r} is a pattern")
        if self.peers_across and set(self.peers_across) <= set(self.drop_labels):
            raise ValueError("peers_across needs a label that is not dropped, to tell peers apart")
        lost = {matcher.label for matcher in self.selector.matchers} & set(self.drop_labels)
        if lost and self._concerns_streams():
            raise ValueError(
                f"the stream will have no label {min(lost)!r} to match; "
                "move what concerns the stream to a rule that matches its remaining labels"
            )
        return self

    @model_validator(mode="after")
    def _check_histogram_name(self) -> Self:
        if self.match and self.quantiles is not None and self._concerns_streams():
            for label, operator, name in selector_terms(self.match):
                if (label, operator) == (NAME, "=") and name.endswith("_bucket"):
                    raise ValueError("leave `_bucket` out of `match`, as its streams' names do")
        return self

    def _concerns_streams(self) -> bool:
        of_incidents = self.resolve_after or self.silence_after or self.group_by is not None
        return bool(self.settings or self.labels or self.peers_across or of_incidents)


@dataclass(frozen=True)
class Route:
    """What becomes of one Prometheus series."""

    stream: str
    counter: bool
    merge: Merge | None  # None where the series has the stream to itself.


@dataclass(frozen=True)
class HistogramRoute:
    """What becomes of one histogram."""

    labels: Labels  # Those that it keeps.
    quantiles: tuple[float, ...]
    is_merged: bool

    def rate_labels(self) -> Labels:
        return {**self.labels, NAME: f"{self.labels[NAME]}:rate"}

    def quantile_labels(self, share: float) -> Labels:
        return {**self.labels, "quantile": repr(share).removesuffix(".0")}


@dataclass(frozen=True)
class Policy:
    """What the rules say of one stream. Durations are in seconds."""

    settings: dict[str, Any] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)
    resolve_after: int | None = None
    silence_after: int | None = None
    group_by: tuple[str, ...] | None = None
    peers_across: tuple[str, ...] = ()

    def related_by(self, stream: str) -> dict[str, str]:
        """The labels that another stream must share for their incidents to be grouped."""
        if self.group_by is None and self.labels:
            return dict(sorted(self.labels.items()))
        if self.group_by is None and "{" not in stream:  # It has no job, and parsing is slow.
            return {}
        labels = labels_of(stream) | self.labels
        names = ("job",) if self.group_by is None else self.group_by
        return {name: labels[name] for name in sorted(names) if name in labels}


class Rules(Section):
    """Every rule that matches applies; where two disagree, the later one wins."""

    notify: tuple[Receiver, ...] = ()
    dashboard_url: HttpUrl | None = Field(default=None, description="Notifications link to it.")
    backfill_age: Duration = "15m"
    group_window: Duration = Field(default="5m", description="How close a group's starts are.")
    group_wait: Pause = Field(default="30s", description="How long a new group gathers, untold.")
    event_window: Duration = Field(default="30m", description="How soon is soon after an event.")
    prometheus: Prometheus | None = Field(default=None, description="Answers the queries.")
    queries: tuple[Query, ...] = ()
    resource_labels: tuple[str, ...] = Field(
        default=(), description="OTLP resource attributes that become labels."
    )
    rules: tuple[Rule, ...] = ()

    @model_validator(mode="after")
    def _check_merges(self) -> Self:
        if any(rule.merge for rule in self.rules) and not any(r.drop_labels for r in self.rules):
            raise ValueError("`merge` does nothing until a rule has `drop_labels`")
        return self

    @model_validator(mode="after")
    def _check_tiers(self) -> Self:
        """As Alertmanager's routes are written, a pager would never hear of anything."""
        if not any("severity" in rule.labels for rule in self.rules):
            for number, receiver in enumerate(self.notify, 1):
                for label, _, text in selector_terms(receiver.match or "{}"):
                    if label == "severity" and {"warning", "critical"} & set(text.split("|")):
                        raise ValueError(
                            f"notify #{number}: severity is no label; use min_severity"
                        )
        return self

    @model_validator(mode="after")
    def _check_queries(self) -> Self:
        names = [query.name for query in self.queries]
        for query in self.queries:
            if names.count(query.name) > 1:
                raise ValueError(f"two queries are named {query.name!r}")
            if not (query.prometheus or self.prometheus):
                raise ValueError(f"the query {query.name!r} needs `prometheus`, with a `url`")
        return self

    @cached_property
    def query_names(self) -> frozenset[str]:
        return frozenset(query.name for query in self.queries)

    @cached_property
    def index(self) -> ScopeIndex:
        return ScopeIndex([rule.scope for rule in self.rules])

    @cached_property
    def policy_of(self) -> Callable[[int], Policy]:
        """By a mask from `index`. Streams that the same rules select share one policy."""
        return lru_cache(4096)(partial(_policy, self.rules))

    @cached_property
    def has_quantiles(self) -> bool:
        return any(rule.quantiles is not None for rule in self.rules)

    @cached_property
    def has_peers(self) -> bool:
        return any(rule.peers_across for rule in self.rules)

    @cached_property
    def peer_labels(self) -> frozenset[str]:
        return frozenset(label for rule in self.rules for label in rule.peers_across or ())

    @cached_property
    def event_seconds(self) -> int:
        return duration_seconds(self.event_window)

    @cached_property
    def backfill_seconds(self) -> int:
        return duration_seconds(self.backfill_age)

    @classmethod
    def load(cls, path: Path) -> Self:
        document = _read(path)
        try:
            return cls.parse(_with_includes(document, path.parent))
        except RulesError as error:
            raise RulesError(f"{path}: {error}") from None

    @classmethod
    def parse(cls, document: object) -> Self:
        if not isinstance(document, dict):
            raise RulesError("the top level must have the keys `rules` or `notify`")
        try:
            return cls.model_validate({k: v for k, v in document.items() if v is not None})
        except ValidationError as error:
            raise RulesError(_describe(error.errors()[0])) from None

    def check_models(self, served: Sequence[str]) -> None:
        for number, rule in enumerate(self.rules, 1):
            if (model := rule.settings.get("model", served[0])) not in served:
                raise RulesError(f"rules #{number} settings: add the model {model!r} to --models")

    def endpoints(self) -> dict[str, Endpoint]:
        """The servers that it names, by their place in the file."""
        places: dict[str, Endpoint | None] = {"prometheus": self.prometheus}
        places |= {f"notify #{n}": one for n, one in enumerate(self.notify, 1)}
        places |= {f"queries #{n}": one.prometheus for n, one in enumerate(self.queries, 1)}
        return {place: endpoint for place, endpoint in places.items() if endpoint}

    def route(self, labels: Labels, counter: bool | None = None) -> Route | None:
        """None for a series that is dropped. `counter` is its source's word, if it gave one."""
        name, series = labels.get(NAME, ""), stream_id(labels)
        rules = [self.rules[place] for place in members(*self.index.masks([series], [labels]))]
        # A query was asked for by name, so a broad `keep: false` is not meant for it.
        is_kept = name in self.query_names or _last(rule.keep for rule in rules) is not False
        if name.startswith(OWN_PREFIX) or not is_kept:
            return None
        counter = _last([counter, *(rule.counter for rule in rules)])
        if counter is None:
            counter = name.endswith(COUNTER_SUFFIXES)
        dropped = {label for rule in rules for label in rule.drop_labels}
        if not dropped:
            return Route(series, counter, None)
        kept = {label: value for label, value in labels.items() if label not in dropped}
        return Route(stream_id(kept), counter, _last(rule.merge for rule in rules) or "mean")

    def route_histogram(self, labels: Labels, is_classic: bool) -> HistogramRoute | None:
        """A rule may name it with `_bucket` or without, so one rule serves every kind.

        None for one that is dropped, and for a classic one whose quantiles no rule asks for.
        """
        spellings = [labels, {**labels, NAME: f"{labels[NAME]}_bucket"}]
        plain, suffixed = self.index.masks(list(map(stream_id, spellings)), spellings)
        rules = [self.rules[place] for place in members(plain | suffixed)]
        quantiles = _last(rule.quantiles for rule in rules)
        if _last(rule.keep for rule in rules) is False or (is_classic and quantiles is None):
            return None
        dropped = {label for rule in rules for label in rule.drop_labels}
        kept = {label: value for label, value in labels.items() if label not in dropped}
        if "quantile" in kept:
            kept["exported_quantile"] = kept.pop("quantile")
        wanted = QUANTILES if quantiles is None else tuple(dict.fromkeys(quantiles))
        return HistogramRoute(kept, wanted, bool(dropped))

    def policy(self, stream: str) -> Policy:
        return self.policy_of(*self.index.masks([stream]))


def _policy(every: Sequence[Rule], mask: int) -> Policy:
    rules = [every[place] for place in members(mask)]
    resolve_after = _last(rule.resolve_after for rule in rules)
    silence_after = _last(rule.silence_after for rule in rules)
    return Policy(
        {name: value for rule in rules for name, value in rule.settings.items()},
        {name: value for rule in rules for name, value in rule.labels.items()},
        duration_seconds(resolve_after) if resolve_after else None,
        duration_seconds(silence_after) if silence_after else None,
        _last(rule.group_by for rule in rules),
        tuple(sorted(set(_last(rule.peers_across for rule in rules) or ()))),
    )


def _read(path: Path) -> object:
    try:
        with path.open("rb") as file:
            document = yaml.load(file, _StrictLoader)
    except OSError as error:
        raise RulesError(f"{path}: {error.strerror}") from None
    except _RepeatedKeyError as error:
        raise RulesError(f"{path}: {error}") from None
    except yaml.MarkedYAMLError as error:
        line = f" line {error.problem_mark.line + 1}:" if error.problem_mark else ""
        raise RulesError(f"{path}:{line} not valid YAML: {_unquoted(error.problem)}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        cause = _unquoted(str(error).splitlines()[0])
        raise RulesError(f"{path}: not valid YAML: {cause}") from None
    return {} if document is None else document


def _unquoted(problem: str | None) -> str:
    """PyYAML's words without the text that it quotes from the file, which may be a secret."""
    return re.sub(r"""'([^']*)'|"([^"]*)\"""", _unless_syntax, problem or "")


def _unless_syntax(quoted: re.Match[str]) -> str:
    is_syntax = re.fullmatch(r"\\?.|<[a-z ]+>", quoted[1] or quoted[2] or "")
    return quoted[0] if is_syntax else "…"


def _with_includes(document: object, folder: Path) -> object:
    """An entry `include: FILE` in `rules` stands for that file's rules.

    Its queries are added, and its other keys hold unless the including file has them.
    """
    if not isinstance(document, dict) or not isinstance(document.get("rules"), list):
        return document
    whole, rules, queries = dict[str, Any](), list[Any](), list[Any]()
    for rule in document["rules"]:
        if not isinstance(rule, dict) or "include" not in rule:
            rules.append(rule)
            continue
        if len(rule) > 1 or not isinstance(rule["include"], str):
            raise RulesError("`include` takes one file's path, and no other key beside it")
        included: Any = _read(folder / rule["include"])
        try:
            Rules.parse(included | _SOME_SERVER if isinstance(included, dict) else included)
        except RulesError as error:
            raise RulesError(f"{rule['include']}: {error}") from None
        whole |= included
        rules += included.get("rules") or []
        queries += included.get("queries") or []
    own = document.get("queries") or []
    whole |= {key: value for key, value in document.items() if value is not None}
    return whole | {"rules": rules, "queries": [*queries, *own] if isinstance(own, list) else own}


def _last(choices: Iterable[Any]) -> Any:
    return next((choice for choice in reversed(list(choices)) if choice is not None), None)


def _describe(fault: Mapping[str, Any]) -> str:
    place = [f"#{part + 1}" if isinstance(part, int) else part for part in fault["loc"]]
    if "headers" in place:  # Without its colon, a header's name takes in its value.
        del place[place.index("headers") + 1 :]
    plain = {
        "tuple_type": "must be a list",
        "model_type": "must be a mapping of keys to values",
        "dict_type": "must be a mapping of keys to values",
        "string_pattern_mismatch": "write each as `Name: value`, in printable ASCII",
    }
    message = plain.get(fault["type"], fault["msg"].removeprefix("Value error, "))
    return f"{' '.join(place)}: {message}" if place else message


class _RepeatedKeyError(Exception):
    pass


class _StrictLoader(yaml.SafeLoader):
    """PyYAML lets a repeated key replace the first, which would lose rules without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, value in node.value:
            if str(key.value) in seen:
                name = named(key.value, value.value if value.value != "" else None)
                raise _RepeatedKeyError(f"line {key.start_mark.line + 1}: {name} appears twice")
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)
