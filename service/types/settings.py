"""A stream's settings. Each is declared once here, with its default, range and meaning."""

import json
import math
import re
from base64 import urlsafe_b64decode
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    FiniteFloat,
    StrictBool,
    StrictInt,
    ValidationError,
    ValidationInfo,
    field_validator,
)

from colonnade.kernels.presets import PRESETS
from colonnade.service.types.encoder_file import EncoderFile
from colonnade.service.types.zones import zone_names

# The default warm-up ends with these points or this time, whichever comes first.
WARM_UP_POINTS = 100
WARM_UP_SECONDS = 14 * 86_400
LEAST_WARM_UP_POINTS = 8
MAX_FIELDS = 1024
MAX_NAME_LENGTH = 256
MAX_SPAN_POINTS = 1_000_000
MAX_SPAN_DAYS = {"hold_off": 30, "min_duration": 30, "warm_up": 3650}

Sensitivity = Literal["paging", "low", "normal", "high"]
THRESHOLDS: dict[Sensitivity, float] = {"paging": 0.8, "low": 0.6, "normal": 0.5, "high": 0.4}
FieldNames = Annotated[
    tuple[Annotated[str, Field(min_length=1, max_length=MAX_NAME_LENGTH)], ...],
    Field(max_length=MAX_FIELDS),
]

# A model means nothing under other values of these, so they are fixed for a stream's life.
FIXED_SETTINGS = ("algorithm", "model", "seed", "known_range", "fields", "categories", "encoder")

ALGORITHM = 2
_UNSTORED = {"model": "default"}  # What stored settings mean by a key that they lack.

_DURATION = re.compile(r"(?:[0-9]{1,9}[smhd]){1,4}")
_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


class SettingsError(ValueError):
    """A setting is misspelt, impossible, or cannot change; the message names it."""


def duration_seconds(text: str) -> int:
    if not _DURATION.fullmatch(text):
        raise ValueError(f"{text[:40]!r} is not a duration such as 90s, 15m or 1h30m")
    return sum(int(n) * _UNIT_SECONDS[unit] for n, unit in re.findall(r"(\d+)(\D)", text))


def _number(value: object) -> float:
    """Of a number, or of text as flags and rules give it; NaN for anything else."""
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return math.nan
    try:
        return float(value)
    except (ValueError, OverflowError):
        return math.nan


class Settings(BaseModel):
    """How one stream is scored and when it alerts."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", ser_json_bytes="base64", val_json_bytes="base64"
    )

    sensitivity: Sensitivity | float = Field(
        default="normal",
        description="How high `anomaly_score` must go to alert: a named level, of which `paging` "
        "is the strictest, or the score itself, between 0 and 1.",
    )
    direction: Literal["up", "down", "both"] = Field(
        default="both", description="Alert only on values above, or only below, what was expected."
    )
    hold_off: StrictInt | str | None = Field(
        default=None,
        description="The calm that must pass before the next alert: a number of points, or a "
        "duration such as `15m`. By default 30 minutes, and 12 points unless those take "
        "over 12 hours.",
    )
    min_change: float | str | None = Field(
        default=None,
        description="No alert for a smaller distance from `expected`: a number, or a share of "
        "`expected` such as `5%`.",
    )
    min_duration: StrictInt | str | None = Field(
        default=None,
        description="No alert until the trouble has lasted this long: a number of points, or a "
        "duration such as `10m`.",
    )
    warm_up: StrictInt | str | None = Field(
        default=None,
        description="How long a new stream learns before it alerts: a number of points, or a "
        "duration such as `7d`. By default 100 points or 14 days, whichever comes first, and at "
        "least 8 points.",
    )
    time_zone: str = Field(
        default="UTC", description="The IANA zone whose clock the stream's daily cycle follows."
    )
    learning: StrictBool = Field(
        default=True, description="When false, points are scored against what was already learned."
    )
    mute: StrictBool = Field(
        default=False, description="The service sends no notifications. Results are unchanged."
    )
    repeated_timestamps: StrictBool = Field(
        default=False, description="The service scores a point whose timestamp equals the last one."
    )
    algorithm: StrictInt = Field(
        default=ALGORITHM, description="The name of the detector. There is only one."
    )
    model: str = Field(
        default="small",
        description="The preset that gives the model its shape.",
    )
    seed: StrictInt = Field(
        default=0, ge=0, lt=1 << 32, description="Seeds the encoder and the model."
    )
    known_range: tuple[FiniteFloat, FiniteFloat] | None = Field(
        default=None,
        description="The lowest and highest healthy value. One outside it is an anomaly.",
    )
    fields: FieldNames | None = Field(
        default=None,
        description="The fields to watch, which also names the columns of a 2-D array. By "
        "default, every field that arrives.",
    )
    categories: FieldNames = Field(
        default=(),
        description="Fields whose numbers are labels, such as status codes. Text always is.",
    )
    encoder: bytes | None = Field(
        default=None,
        repr=False,
        description="A learned encoder: the file from `colonnade encoder fit`, as base64 in JSON.",
    )

    @field_validator("sensitivity", mode="before")
    @classmethod
    def _check_sensitivity(cls, value: object) -> object:
        if isinstance(value, str) and value in THRESHOLDS:
            return value
        if not 0 < (score := _number(value)) < 1:
            raise ValueError(f"give {', '.join(THRESHOLDS)}, or a score between 0 and 1")
        return score

    @field_validator("min_change", mode="before")
    @classmethod
    def _check_min_change(cls, value: object) -> object:
        if value is None:
            return None
        is_share = isinstance(value, str) and value.endswith("%")
        number = _number(str(value)[:-1] if is_share else value)
        if not 0 <= number <= 1e100:
            raise ValueError("give a number that is not negative, or a share such as 5%")
        return f"{number:.15g}%" if is_share else number

    @field_validator(*MAX_SPAN_DAYS, mode="before")
    @classmethod
    def _check_span(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str) and value.isascii() and value.isdigit():
            value = int(value)
        if isinstance(value, str):
            days = MAX_SPAN_DAYS[str(info.field_name)]
            if duration_seconds(value) > days * 86_400:
                raise ValueError(f"a duration may be {days}d at most")
        elif value is not None and not (type(value) is int and 0 <= value <= MAX_SPAN_POINTS):
            raise ValueError(f"give 0 to {MAX_SPAN_POINTS:,} points, or a duration such as 15m")
        return value

    @field_validator("time_zone")
    @classmethod
    def _check_time_zone(cls, name: str) -> str:
        if name != "UTC" and name not in zone_names():
            raise ValueError(f"{name[:40]!r} is not an IANA time zone such as Europe/Paris")
        return name

    @field_validator("algorithm")
    @classmethod
    def _check_algorithm(cls, version: int) -> int:
        if version == 1:
            raise ValueError("algorithm 1 is gone: leave the setting out, and see CHANGELOG.md")
        if version != ALGORITHM:
            raise ValueError(f"this release has only version {ALGORITHM}")
        return version

    @field_validator("model")
    @classmethod
    def _check_model(cls, name: str) -> str:
        if name not in PRESETS:
            raise ValueError(f"{name[:40]!r} is not a preset; choose from {', '.join(PRESETS)}")
        return name

    @field_validator("known_range")
    @classmethod
    def _check_range(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and not -1e100 <= ends[0] < ends[1] <= 1e100:
            raise ValueError("give the lower end, then a higher one, both within ±1e100")
        return ends

    @field_validator("fields", "categories")
    @classmethod
    def _check_names(cls, names: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if names and len(set(names)) < len(names):
            raise ValueError("a name appears twice")
        return names

    @field_validator("encoder", mode="before")
    @classmethod
    def _decode_encoder(cls, value: object) -> object:
        """Text is base64 also when the JSON was parsed by someone else."""
        value = urlsafe_b64decode(value) if isinstance(value, str) else value
        if isinstance(value, bytes):
            EncoderFile.from_bytes(value)
        return value

    @property
    def threshold(self) -> float:
        """The score that alerts."""
        level = self.sensitivity
        return THRESHOLDS[level] if isinstance(level, str) else level

    def warm_up_points(self, interval: float) -> int:
        """How many points the warm-up takes if they are so many seconds apart; 0 is unknown."""
        points, span = WARM_UP_POINTS, self.warm_up
        if isinstance(span, int):
            points = span
        elif interval > 0:
            lasting = math.ceil((duration_seconds(span) if span else WARM_UP_SECONDS) / interval)
            points = lasting if span else min(points, lasting)
        return max(points, LEAST_WARM_UP_POINTS)

    @classmethod
    def parse(cls, given: Mapping[str, Any]) -> Self:
        """Like the constructor, but any fault is one line that names the setting."""
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise SettingsError(describe(error, cls)) from None

    @classmethod
    def from_stored(cls, text: str | bytes) -> Self:
        """From the JSON that any release wrote. A stream of algorithm 1 keeps its preset."""
        stored = _UNSTORED | json.loads(text)
        if stored.get("algorithm") == 1:
            del stored["algorithm"]
        return cls.model_validate(stored)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        return self.parse(dict(self) | dict(changes))

    def fixed_differences(self, other: "Settings") -> list[str]:
        """The settings in which `other` differs and that a live stream cannot change."""
        return [name for name in FIXED_SETTINGS if getattr(self, name) != getattr(other, name)]


def describe(error: ValidationError, model: type[BaseModel]) -> str:
    faults = []
    for fault in error.errors():
        name = str(fault["loc"][0])[:60] if fault["loc"] else model.__name__
        if fault["type"] == "extra_forbidden":
            near = get_close_matches(name, model.model_fields, n=1)
            cure = f"did you mean {near[0]!r}?" if near else f"use {', '.join(model.model_fields)}"
            faults.append(f"{name!r} is not a setting: {cure}")
        else:
            faults.append(f"{name}: {fault['msg'].removeprefix('Value error, ')}")
    return "; ".join(dict.fromkeys(faults))
