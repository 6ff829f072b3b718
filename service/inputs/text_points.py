"""Points from CSV, NDJSON and JSON records, through the readers that `colonnade score` uses."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from pydantic import BaseModel, Field
from starlette.datastructures import QueryParams

from colonnade.service.files.read_options import (
    DateOrder,
    DecimalMark,
    ReadError,
    ReadOptions,
    TimeUnit,
    TooLarge,
)
from colonnade.service.files.reader import read_points
from colonnade.service.inputs.arrow_points import stream_index
from colonnade.service.inputs.bodies import MAX_VALUES, Reserve, too_many_values
from colonnade.service.inputs.json_points import as_lines
from colonnade.service.live.ids import Ids
from colonnade.service.live.submission import Submission, check_size
from colonnade.service.types.points import NO_TIME, Fields, Kind
from colonnade.service.types.problems import Problem, invalid, too_large
from colonnade.service.types.settings import Settings

_PACKED = (b"\x1f\x8b", b"BZh", b"\xfd7zXZ", b"PK\x03\x04")  # gzip, bzip2, xz and workbooks.


class TextOptions(BaseModel):
    """Query parameters that settle what a text body leaves open."""

    time_column: str | None = Field(None, description="By name or number; `none` if there is none.")
    value_column: list[str] = Field([], description="The columns to score.")
    stream_column: list[str] = Field([], description="The columns that name the stream.")
    category: list[str] = Field([], description="Value columns that hold labels.")
    date_order: DateOrder | None = None
    decimal: DecimalMark | None = None
    time_unit: TimeUnit | None = None
    separator: str | None = None
    header_line: int | None = Field(None, description="The line of column names; 0 for none.")
    missing: list[str] = Field([], description="Cells that mean no value, such as -999.")
    time_zone: str = Field("UTC", description="Of timestamps that name no zone; by default UTC.")
    sheet: str | None = Field(None, description="Of a workbook, by name or number.")
    encoding: str | None = Field(None, description="Of the text, such as `cp1251`.")

    @classmethod
    def documented(cls) -> dict[str, Any]:
        """Without defaults, which Swagger UI would send also with a body that takes none."""
        properties = cls.model_json_schema()["properties"]
        return {
            name: {key: value for key, value in schema.items() if key != "default"}
            for name, schema in properties.items()
        }

    @classmethod
    def read(cls, query: QueryParams) -> ReadOptions:
        repeatable = ("value_column", "stream_column", "category", "missing")
        lists = {name: query.getlist(name) for name in repeatable}
        given = cls.model_validate({**query, **lists})
        return ReadOptions(
            value_columns=tuple(given.value_column) or None,
            stream_columns=tuple(given.stream_column) or None,
            categories=tuple(given.category),
            missing=tuple(given.missing),
            **given.model_dump(exclude=set(lists)),
        )


def read_text(
    body: bytes,
    options: ReadOptions,
    stream_id: str | None,
    most: int,
    most_bytes: int,
    reserve: Reserve,
    settings_of: Callable[[str], Settings],
) -> Submission:
    """A lone column holds plain values, unless every stream's settings name it as a field."""
    if body.startswith(_PACKED):
        reserve(most_bytes)
    try:
        rows = read_points(body, options, limit=most_bytes)
    except TooLarge as error:
        raise too_large(error.for_http()) from None
    except ReadError as error:
        raise Problem(422, "invalid", error.for_http(), error.option or "body") from None
    count = len(rows.values)
    check_size(count, most)
    if rows.values.size > MAX_VALUES:
        raise too_many_values()
    ids, index = Ids.of([stream_id or ""]), np.zeros(count, np.int32)
    if rows.streams is not None:
        ids, index = stream_index(rows.streams)
    elif stream_id is None:
        raise invalid("stream", "no column names the stream; add one, or pass ?stream_column=")
    if stream_id is not None and len(ids) > 1:
        raise invalid("body", "it holds several streams; POST it to /v1/points")
    timestamps = np.full(count, NO_TIME) if rows.timestamps is None else rows.timestamps
    plain = Submission(
        ids if stream_id is None else Ids.of([stream_id]), index, timestamps, np.zeros(count)
    )
    if (
        len(rows.fields) == 1
        and not rows.categories
        and not all(
            _names(settings_of(plain.ids[n]), rows.fields[0]) for n in range(len(plain.ids))
        )
    ):
        return replace(plain, values=rows.values[:, 0].copy())
    kinds = [Kind.CATEGORY if name in rows.categories else Kind.NUMBER for name in rows.fields]
    fields = Fields.from_matrix(rows.fields, rows.values, kinds)
    try:
        fields.check(count)
    except ValueError as error:
        raise invalid("value", str(error)) from None
    return replace(plain, fields=fields)


def read_records(body: bytes, most: int, read_lines: Callable[[bytes], Submission]) -> Submission:
    """A JSON list of records, whose faults are placed by record and not by line."""
    try:
        return read_lines(as_lines(body, most))
    except Problem as problem:
        problem.detail = re.sub(r"^line\b", "record", problem.detail)
        raise


def _names(settings: Settings, field: str) -> bool:
    return field in (*(settings.fields or ()), *settings.categories)


def is_newest_first(submission: Submission) -> bool:
    """Whether time runs backwards in every stream, as it does in many exports."""
    order = np.argsort(submission.index, kind="stable")
    times, same = submission.timestamps[order], np.diff(submission.index[order]) == 0
    rises, falls = (times[1:] > times[:-1]) & same, (times[1:] < times[:-1]) & same
    return bool(falls.any() and not rises.any() and (times != NO_TIME).all())
