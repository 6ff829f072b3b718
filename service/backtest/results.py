"""What a backtest is asked, and what it finds."""

import re
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from colonnade.service.types.clock import SECOND
from colonnade.service.types.settings import duration_seconds


class Budget(NamedTuple):
    """So many pages in so long, on average."""

    pages: int
    seconds: int

    @classmethod
    def parse(cls, text: str) -> Self:
        found = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*((?:[0-9]{1,9}[smhd]){1,4})\s*", text)
        if not (found and duration_seconds(found[2])):
            raise ValueError(f"{text[:40]!r} is not a number of pages in a duration, such as 3/7d")
        return cls(int(found[1]), duration_seconds(found[2]))

    def allowed(self, microseconds: int) -> int:
        """To the nearest page, since a week of points spans a little less than a week."""
        return round(self.pages * max(microseconds, 0) / (self.seconds * SECOND))


class Page(BaseModel):
    time: str
    status: Literal["open", "worse"]
    severity: Literal["warning", "critical"]
    cause: str = Field(description="The notification's summary.")
    streams: list[str] = Field(description="Its incident's, or its group's suspects in order.")
    receivers: list[int] = Field(description="Places in `receivers`, from 0.")


class ReceiverCount(BaseModel):
    name: str
    is_pager: bool = Field(description="It takes only what is critical, or else no receiver does.")
    pages: int


class StreamCount(BaseModel):
    stream: str
    alerts_before: int
    alerts_after: int


class Attempt(BaseModel):
    sensitivity: str | float
    pages: int | None = Field(description="The busiest pager's. Null if that is over the budget.")


class Tuning(BaseModel):
    allowed: int = Field(description="The budget, for the length of this history.")
    attempts: list[Attempt] = Field(description="Most sensitive first, up to one that is within.")
    pages: list[Page] = Field(description="Of the one that is within, if there is one.")


class DryRun(BaseModel):
    """Muted streams count as raising no alerts."""

    streams: int
    changed_streams: int
    points: int
    alerts_before: int = Field(description="Under the streams' present settings.")
    alerts_after: int = Field(description="Had these rules been in force.")
    not_simulated: list[str] = Field(description="Changed keys that stored points cannot show.")
    noisiest: list[StreamCount] = Field(description="The streams with most alerts, either way.")
    start: str | None = Field(description="Of the history that is counted. Null if it is empty.")
    end: str | None
    device: str
    receivers: list[ReceiverCount]
    pages: list[Page] = Field(description="News of trouble, to any receiver, in order of time.")
    tuning: Tuning | None = Field(description="If a budget of `pages` was given.")
    notes: list[str]

    def to_pagers(self, pages: list[Page]) -> list[Page]:
        return [page for page in pages if any(self.receivers[n].is_pager for n in page.receivers)]
