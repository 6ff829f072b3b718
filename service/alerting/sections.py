"""The parts of the rules file that name other servers, and what all of its parts share."""

import re
from abc import abstractmethod
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    HttpUrl,
    StrictBool,
    field_validator,
    model_validator,
)

from colonnade.service.types.labels import Selector, is_label_name, is_metric_name
from colonnade.service.types.settings import Settings, duration_seconds

# Scraped from us and written back, these would be scored, scraped and written back without end.
OWN_PREFIX = "colonnade_stream_"
MAX_DURATION_DAYS = 36_500

Format = Literal["json", "text", "discord", "google_chat", "teams"]
_CHAT_DOMAINS: dict[str, Format] = {
    "hooks.slack.com": "text",
    "discord.com": "discord",
    "discordapp.com": "discord",
    "chat.googleapis.com": "google_chat",
    "webhook.office.com": "teams",
    "api.powerplatform.com": "teams",
    "logic.azure.com": "teams",
}


def _check_duration(text: object) -> object:
    if not 0 < duration_seconds(str(text)) <= MAX_DURATION_DAYS * 86_400:
        raise ValueError(f"give a duration from 1s to {MAX_DURATION_DAYS}d")
    return text


def _check_pause(text: object) -> object:
    return text if text == "0s" else _check_duration(text)


def _check_label_name(name: str) -> str:
    if not is_label_name(name) or name in ("alertname", "metric"):
        raise ValueError("use letters, digits and _, and neither alertname nor metric")
    return name


def _check_match(text: object) -> object:
    if isinstance(text, dict):
        raise ValueError("""put the selector in single quotes: '{job="api"}'""")
    if isinstance(text, str):
        Selector.parse(text)
    return text


Match = Annotated[str | None, BeforeValidator(_check_match)]
Duration = Annotated[str, BeforeValidator(_check_duration), Field(examples=["10m"])]
Pause = Annotated[str, BeforeValidator(_check_pause), Field(examples=["30s"])]
LabelName = Annotated[str, AfterValidator(_check_label_name)]
HeaderName = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]+$")]
HeaderValue = Annotated[str, Field(pattern=r"^[!-~]([ -~]*[!-~])?$")]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, ser_json_bytes="base64"
    )

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, given: object) -> object:
        for key, value in given.items() if isinstance(given, dict) else ():
            if key in ("match", "stream") and value in (None, ""):
                raise ValueError(f"`{key}` is empty; leave it out to select everything")
            if key in Settings.model_fields and "settings" in cls.model_fields:
                raise ValueError(f"{key!r} belongs under `settings`")
            if key not in cls.model_fields:
                near = get_close_matches(str(key), cls.model_fields, n=1)
                known = ", ".join(cls.model_fields)
                cure = f"did you mean {near[0]!r}?" if near else f"use {known}"
                raise ValueError(f"{named(key, value)} is not a key: {cure}")
        return given


def named(key: object, value: object) -> str:
    """A key for a message. A slip in a line with a secret can make a key of the secret."""
    is_word = value is not None and re.fullmatch(r"[a-z_]{1,24}", str(key))
    return repr(key) if is_word else "one of its entries"


class Endpoint(Section):
    """Another server."""

    headers: dict[HeaderName, HeaderValue] = Field({}, repr=False)
    credentials_file: Path | None = Field(None, description="Holds a bearer token.")
    ca_file: Path | None = Field(None, description="The authorities to trust, in PEM.")

    @property
    @abstractmethod
    def address(self) -> HttpUrl: ...


class Receiver(Endpoint):
    alertmanager: HttpUrl | None = None
    webhook: HttpUrl | None = None
    per: Literal["incident", "group"] = Field("incident", description="What it is told of.")
    match: Match = Field(None, description="A PromQL selector, for the labels of a notification.")
    min_severity: Literal["warning", "critical"] = "warning"
    format: Format | None = Field(None, description="By default, by the webhook's host, or `json`.")
    page_when_worse: StrictBool | None = Field(
        None, description="A much worse turn is a new Alertmanager alert. By default, for groups."
    )

    @model_validator(mode="after")
    def _check_one_address(self) -> Self:
        if (self.alertmanager is None) == (self.webhook is None):
            raise ValueError("give either `alertmanager` or `webhook`, with its URL")
        if self.alertmanager and self.format not in (None, "json"):
            raise ValueError("`format` is for a webhook")
        if self.webhook and self.page_when_worse is not None:
            raise ValueError("`page_when_worse` is for Alertmanager; a webhook is always told")
        return self

    @property
    def address(self) -> HttpUrl:
        address = self.alertmanager or self.webhook
        assert address
        return address

    @cached_property
    def selector(self) -> Selector:
        return Selector.parse(self.match or "{}")

    @property
    def form(self) -> Format:
        """A chat tool that we know by its host gets its own kind of text."""
        host, path = f".{self.address.host}", self.address.path or ""
        tools = (tool for domain, tool in _CHAT_DOMAINS.items() if host.endswith(f".{domain}"))
        tool = next(tools, None)
        if tool == "discord" and path.endswith("/slack"):  # Its route for Slack's messages.
            tool = "text"
        return tool if tool and self.format in (None, "text") else self.format or "json"


class Prometheus(Endpoint):
    """Any server with Prometheus's query API."""

    url: HttpUrl = Field(description="What comes before /api/v1/query_range.")

    @property
    def address(self) -> HttpUrl:
        return self.url


class Query(Section):
    name: str = Field(description="The metric name of its streams.")
    expr: str = Field(min_length=1, description="PromQL.")
    every: Duration = Field("1m", description="The step between its points.")
    history: Pause = Field("7d", description="What it learns from before it may notify.")
    delay: Pause = Field("30s", description="How long late samples are waited for.")
    accept_partial: StrictBool = Field(False, description="Score results that are incomplete.")
    prometheus: Prometheus | None = Field(None, description="In place of the file's.")

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if not is_metric_name(name) or name.startswith(OWN_PREFIX) or len(name) > 200:
            raise ValueError(f"give a metric name that does not begin with {OWN_PREFIX}")
        return name

    @field_validator("expr", mode="before")
    @classmethod
    def _check_expression(cls, text: object) -> object:
        if isinstance(text, dict):
            raise ValueError("put the expression in single quotes")
        return text
