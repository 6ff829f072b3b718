"""Scores a file for the dashboard, and words what is wrong with it by the page's own controls."""

import asyncio
import io
import re
import threading
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

from fastapi import Response

from colonnade.service.api.results import json_response
from colonnade.service.files.ordering import InputFile
from colonnade.service.files.output import CsvWriter
from colonnade.service.files.read_options import ReadError, ReadOptions, TooLarge
from colonnade.service.files.scoring import ScoredRun, score_files
from colonnade.service.files.source import Source
from colonnade.service.inputs.bodies import MAX_VALUES
from colonnade.service.live.config import Config
from colonnade.service.types.problems import Problem, too_large
from colonnade.service.types.settings import Settings, SettingsError
from colonnade.service.web.report import Report

Form = Literal["data", "scores", "report"]

MAX_FILE_STREAMS = 1000
TOO_LARGE = "the file is too large for the dashboard; use `colonnade score FILE --report out.html`"
# The label that each option has on the page.
CONTROLS = {
    "sheet": "Sheet",
    "time_column": "Time column",
    "value_column": "Value column",
    "stream_column": "Stream column",
    "category": "Category column",
    "missing": "Missing values",
    "time_zone": "Time zone",
    "date_order": "Date order",
    "time_unit": "Time unit",
    "decimal": "Decimal mark",
    "separator": "Separator",
    "header_line": "Header line",
    "encoding": "Encoding",
}
_EXAMPLES = {
    "NAME": "a column's name or number, such as 2",
    "NUMBER": "a line's number, such as 1",
    "Area/City": "a zone such as Europe/Paris",
    "TEXT": "a word such as -999",
}
_FLAG = re.compile(rf"(pass )?--({'|'.join(CONTROLS).replace('_', '-')})\b( NAME)?")
_scorer = ThreadPoolExecutor(1, "upload")  # One at a time, so live streams keep most of the CPU.


@dataclass(frozen=True)
class Upload:
    name: str
    body: bytes
    reading: ReadOptions
    sensitivity: str
    form: Form
    stream: str | None = None  # Chart this one alone, which the whole file's report left out.


async def score_upload(
    upload: Upload, limits: Config, hung_up: Callable[[], Awaitable[object]]
) -> Response:
    """Waits its turn. It is dropped once `hung_up` returns, which makes way for a newer one."""
    abandoned = threading.Event()
    watch = asyncio.ensure_future(hung_up())
    watch.add_done_callback(lambda _: abandoned.set())
    try:
        return await asyncio.wrap_future(_scorer.submit(_score, upload, limits, abandoned))
    except TooLarge:
        raise too_large(TOO_LARGE) from None
    except ReadError as error:
        raise Problem(422, "invalid", _worded(error), error.option or "body") from None
    except SettingsError as error:
        option, _, fault = str(error).partition(": ")
        raise Problem(
            422, "invalid", f"“{CONTROLS.get(option, option)}”: {fault}", option
        ) from None
    finally:
        watch.cancel()


def _score(upload: Upload, limits: Config, abandoned: threading.Event) -> Response:
    def carry_on() -> None:
        if abandoned.is_set():
            raise Problem(400, "abandoned", "nobody waits for this file any more")

    def runs() -> Iterator[ScoredRun]:
        carry_on()
        # On the CPU, which gives the same scores: the GPUs' memory belongs to the workers.
        for run in score_files([file], settings, "cpu"):
            yield run
            carry_on()

    carry_on()
    reading = upload.reading
    with Source(upload.body, reading, limits.max_body_bytes) as source:
        file = InputFile(upload.name, source, reading, limit=MAX_VALUES)
        if file.rows > limits.max_points or len(file.streams) > MAX_FILE_STREAMS:
            raise too_large(TOO_LARGE)
        given = {"time_zone": reading.time_zone, "sensitivity": upload.sensitivity}
        settings = Settings.parse(given)
        if upload.form == "scores":
            writer = CsvWriter(sink := io.BytesIO(), [file], explain=True)
            for run in runs():
                writer.write(run)
            return Response(sink.getvalue(), media_type="text/csv")
        report = Report([file], settings)
        for run in runs():
            if upload.stream in (None, run.stream.name):
                report.add(run)
    if upload.form == "report":
        # Not as HTML, which a browser could be led to show as one of this server's pages.
        page = report.page().encode(errors="replace")
        return Response(page, media_type="application/octet-stream")
    data = report.data()
    return json_response(data | file.choices | {"notes": [*map(_by_controls, data["notes"])]})


def _worded(error: ReadError) -> str:
    problem = _by_controls(error.problem)
    if error.option not in CONTROLS:
        return problem
    choices = " or ".join(_EXAMPLES.get(choice, choice) for choice in error.choices)
    return f"{problem}. Set “{CONTROLS[error.option]}”{choices and ' to '}{choices}"


def _by_controls(text: str) -> str:
    return _FLAG.sub(
        lambda m: f"{'set ' if m[1] else ''}“{CONTROLS[m[2].replace('-', '_')]}”", text
    )
