"""Gathers scored runs into a report: its data, or a page that holds it."""

import base64
import hashlib
import html
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

from colonnade.service.files.labelled import LabelledStreams
from colonnade.service.files.ordering import InputFile, Stream
from colonnade.service.files.read_options import quoted
from colonnade.service.files.scoring import ScoredRun
from colonnade.service.query.chart import Chart
from colonnade.service.types.points import REASON_MEANINGS
from colonnade.service.types.settings import Settings

STATIC = Path(__file__).with_name("static")
MAX_CHARTS = 200  # The streams with the highest scores are kept.
_PAGE_CELLS = 1_000_000
_STREAM_POINTS = 30_000
_STYLES = ("vendor/uPlot.min.css", "style.css", "charts.css")
_SCRIPTS = (
    "dom",
    "words",
    "axes",
    "gestures",
    "plot",
    "column",
    "chart",
    "detail",
    "list",
    "file",
    "report",
)


class Origin(Protocol):
    """A file, or whatever else the streams came from."""

    @property
    def name(self) -> str: ...

    @property
    def streams(self) -> list[Stream]: ...

    def notes(self) -> list[str]: ...


class Report:
    def __init__(
        self, files: Sequence[Origin], settings: Settings, labelled: LabelledStreams | None = None
    ) -> None:
        """`labelled` must be given each run before the report is."""
        self._files, self._settings, self._labelled = files, settings, labelled
        self._events = labelled.events if labelled else {}
        self._streams = sum(len(file.streams) for file in files)
        self._charts: list[Chart] = []
        self._uncharted: list[tuple[Stream, int, float | None]] = []  # Alerts, and the top score.
        self._alerts = 0

    def add(self, run: ScoredRun) -> None:
        if not self._charts or self._charts[-1].stream is not run.stream:
            if len(self._charts) >= 2 * MAX_CHARTS:
                self._drop_charts()
            cells = _PAGE_CELLS // min(self._streams, MAX_CHARTS)
            self._charts.append(Chart(run.stream, _STREAM_POINTS, cells))
        self._charts[-1].add(run)
        self._alerts += int(run.is_anomaly.sum())

    def _drop_charts(self) -> None:
        """Leaves those of most interest, in that order."""

        def interest(chart: Chart) -> tuple[bool, float]:
            return chart.alert_count > 0 or chart.stream in self._events, chart.peak

        self._charts.sort(key=interest, reverse=True)
        self._uncharted += [
            (chart.stream, chart.alert_count, round(chart.peak, 3) if chart.is_judged else None)
            for chart in self._charts[MAX_CHARTS:]
        ]
        del self._charts[MAX_CHARTS:]

    def data(self) -> dict[str, Any]:
        files = self._files
        self._drop_charts()
        # The folder that the files share says nothing, and is the sender's own business.
        paths = [os.path.abspath(file.name or "file") for file in files]
        folder = os.path.commonpath(map(os.path.dirname, paths))
        short = {
            f.name: os.path.relpath(path, folder) for f, path in zip(files, paths, strict=True)
        }
        ids = {
            stream: short[file.name] + stream.name[len(file.name) :]
            for file in files
            for stream in file.streams
            if len(files) > 1 or stream.name == file.name
        }
        return {
            "title": Path(files[0].name).name if len(files) == 1 else f"{len(files):,} files",
            "sheet": _sheet(files[0]) if len(files) == 1 else None,
            "notes": [
                f"{short[file.name]}: {note}" if len(files) > 1 else note
                for file in files[:MAX_CHARTS]
                for note in (_with_sheet(file) if len(files) > 1 else file.notes())
            ],
            "points": sum(stream.rows for file in files for stream in file.streams),
            "streamCount": self._streams,
            "alertCount": self._alerts,
            "threshold": self._settings.threshold,
            "timeZone": self._settings.time_zone,
            "reasons": REASON_MEANINGS,
            "evaluation": self._evaluation(),
            "streams": [
                self._chart_data(chart)
                | {"id": ids.get(chart.stream, chart.stream.name)}
                | ({"labelled": self._events.get(chart.stream, [])} if self._labelled else {})
                for chart in self._charts
            ],
            "uncharted": [
                [ids.get(stream, stream.name), alerts, peak]
                for stream, alerts, peak in sorted(self._uncharted, key=lambda one: -(one[2] or 0))
            ],
        }

    def _chart_data(self, chart: Chart) -> dict[str, Any]:
        data = chart.data()
        span = data["x"][-1] - data["x"][0] if data["timed"] and data["x"] else 0.0
        interval = span / max(data["points"] - 1, 1)
        return data | {"warmUpPoints": self._settings.warm_up_points(interval)}

    def _evaluation(self) -> dict[str, Any] | None:
        if self._labelled is None:
            return None
        evaluation = self._labelled.evaluation
        return {"summary": evaluation.summary(), "rows": evaluation.rows()}

    def page(self) -> str:
        """One file that needs no network, and in which only our own script can run."""
        data = self.data()
        licence = f"/*\n{_read('vendor/uPlot.LICENSE')}*/"
        scripts = (_read(f"{name}.js") for name in ("vendor/uPlot.iife.min", *_SCRIPTS))
        script = "\n".join([licence, *scripts])
        return _read("report.html").format(
            title=html.escape(", sheet ".join(filter(None, (data["title"], data["sheet"])))),
            logo=_read("logo.svg"),
            style="\n".join(map(_read, _STYLES)),
            script=script,
            digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            data=json.dumps(data, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c"),
        )


def _sheet(file: Origin) -> str | None:
    return next(iter(file.choices["sheets"]), None) if isinstance(file, InputFile) else None


def _with_sheet(file: Origin) -> list[str]:
    first, *others = file.notes()
    return [f"sheet {quoted(sheet)}; {first}" if (sheet := _sheet(file)) else first, *others]


def _read(name: str) -> str:
    return (STATIC / name).read_text("utf-8")
