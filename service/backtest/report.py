"""A backtest's result in words and tables, for a terminal or as a page without scripts."""

from collections import Counter
from dataclasses import dataclass, field
from html import escape
from pathlib import Path
from statistics import median

from colonnade.service.alerting.incidents import format_time
from colonnade.service.backtest.known import Comparison, Finding, Known, compare, microseconds
from colonnade.service.backtest.results import DryRun, Page, Tuning
from colonnade.service.files.read_options import counted
from colonnade.service.types.clock import SECOND

MOST_ROWS = 10_000  # Of a table in the page.

_MISMATCHES_NAMED = 3
_OUTCOMES = {"found": "found", "warned": "only warned", "missed": "missed", "outside": "no history"}


@dataclass(frozen=True)
class Section:
    title: str
    text: str = ""
    headings: tuple[str, ...] = ()
    rows: list[list[str]] = field(default_factory=list)
    is_brief: bool = True  # The terminal leaves out the others.


class Report:
    """`tolerance` is in microseconds."""

    def __init__(self, title: str, run: DryRun, known: list[Known], tolerance: int) -> None:
        self._title, self._run, self._known, self._tolerance = title, run, known, tolerance
        self._comparison = compare(run, run.pages, known, tolerance)

    def summary(self) -> str:
        run = self._run
        assert run.start and run.end
        length = _span((microseconds(run.end) - microseconds(run.start)) / SECOND)
        return (
            f"{counted(len(run.to_pagers(run.pages)), 'page')} in {length}, from "
            f"{_moment(run.start)} to {_moment(run.end)} UTC: {counted(run.points, 'point')} "
            f"of {counted(run.streams, 'stream')}, scored on the "
            f"{'GPU' if run.device == 'cuda' else 'CPU'}"
        )

    def sections(self) -> list[Section]:
        run, paged = self._run, self._run.to_pagers(self._run.pages)
        counts = [
            [one.name, "pager" if one.is_pager else "not a pager", f"{one.pages:,}"]
            for one in run.receivers
        ]
        sections = [
            self._pages("Pages", paged),
            Section("Receivers", "", ("Receiver", "Tier", "Notifications"), counts),
        ]
        if self._known:
            sections.append(self._findings())
        if run.tuning:
            sections.append(self._tuning(run.tuning))
        sections.append(self._alerts())
        are_paged = set(map(id, paged))
        if others := [page for page in run.pages if id(page) not in are_paged]:
            sections.append(self._pages("Other notifications", others, is_brief=False))
        return sections

    def lines(self) -> list[list[str]]:
        """Each is a row of padded cells."""
        lines = [[self.summary()]]
        for section in filter(lambda section: section.is_brief, self.sections()):
            lines += [[], [f"{section.title}{section.text and ': '}{section.text}"]]
            table = [list(section.headings), *section.rows] if section.rows else []
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += [[*map(str.ljust, row[:-1], widths), row[-1]] for row in table]
        return lines

    def page(self) -> str:
        notes = "".join(f'<p class="note">{escape(note)}</p>' for note in self.notes())
        template = Path(__file__).with_name("report.html").read_text(encoding="utf-8")
        body = notes + self._timeline() + "".join(map(_html, self.sections()))
        return template.format(title=escape(self._title), summary=escape(self.summary()), body=body)

    def notes(self) -> list[str]:
        keys = ", ".join(self._run.not_simulated)
        left_out = (
            f"stored points cannot show the effect of {keys}; with --prometheus, raw ones can"
        )
        mismatches = [
            f"{one.incident.match} is missed: it does not select {stream}, which notified then"
            for one in self._comparison.findings
            if one.other
            for stream in one.other.streams[:1]
        ]
        return [left_out] * bool(keys) + self._run.notes + mismatches[:_MISMATCHES_NAMED]

    def _pages(self, title: str, pages: list[Page], is_brief: bool = True) -> Section:
        names = [receiver.name for receiver in self._run.receivers]
        rows = [
            [
                _moment(page.time),
                page.severity + ", worse" * (page.status == "worse"),
                ", ".join(names[place] for place in page.receivers),
                page.cause,
            ]
            for page in pages
        ]
        headings = "Time (UTC)", "Severity", "To", "Cause"
        return Section(title, "" if rows else "none", headings, rows, is_brief)

    def _findings(self) -> Section:
        rows = [
            [
                _moment(format_time(one.incident.start)),
                _OUTCOMES[one.outcome],
                _lateness(one.delay) if one.page else "",
                one.incident.name or one.incident.match,
                one.page.streams[0] if one.page and one.page.streams else "",
            ]
            for one in self._comparison.findings
        ]
        headings = "Start (UTC)", "Outcome", "Delay", "Incident", "First suspect"
        return Section("Known incidents", _verdict(self._comparison), headings, rows)

    def _tuning(self, tuning: Tuning) -> Section:
        best, limit = tuning.attempts[-1], counted(tuning.allowed, "page")
        rows = [
            [
                str(one.sensitivity),
                f"over {tuning.allowed:,}" if one.pages is None else f"{one.pages:,}",
            ]
            for one in tuning.attempts
        ]
        if best.pages is None:
            text = f"no sensitivity keeps to {limit}; try min_change, min_duration or mute"
        else:
            text = f"sensitivity {best.sensitivity} is the most sensitive that keeps to {limit}"
            if self._known:
                comparison = compare(self._run, tuning.pages, self._known, self._tolerance)
                text += f". With it: {_verdict(comparison)}"
        return Section("Budget", text, ("Sensitivity", "Pages to the busiest pager"), rows)

    def _alerts(self) -> Section:
        run = self._run
        text = counted(run.alerts_after, "alert")
        if not run.changed_streams:
            rows = [[f"{one.alerts_after:,}", one.stream] for one in run.noisiest]
            return Section("Noisiest streams", f"{text} in all", ("Alerts", "Stream"), rows)
        text += (
            f" in place of {run.alerts_before:,}, as {run.changed_streams:,} of the streams change"
        )
        rows = [[f"{s.alerts_before:,}", f"{s.alerts_after:,}", s.stream] for s in run.noisiest]
        return Section("Noisiest streams", text, ("Before", "After", "Stream"), rows)

    def _timeline(self) -> str:
        run = self._run
        assert run.start and run.end
        start, length = microseconds(run.start), microseconds(run.end) - microseconds(run.start)

        def mark(kind: str, first: int, last: int, text: str) -> str:
            left, right = (
                min(max(100 * (t - start) / (length or 1), 0), 100) for t in (first, last)
            )
            place = f"left:{left:.2f}%;width:{right - left:.2f}%"
            return f'<i class="{kind}" style="{place}" title="{escape(text)}"></i>'

        lanes = {
            "Pages": [
                mark("page", time, time, f"{_moment(page.time)}: {page.cause}")
                for page in run.to_pagers(run.pages)[:MOST_ROWS]
                for time in [microseconds(page.time)]
            ]
        }
        if self._known:
            lanes["Known"] = [
                mark(one.outcome, one.incident.start, one.incident.end, _described(one))
                for one in self._comparison.findings
                if one.outcome != "outside"
            ]
        strips = "".join(
            f'{name}<div class="strip">{"".join(own)}</div>' for name, own in lanes.items()
        )
        ends = f"<span>{_moment(run.start)}</span><span>{_moment(run.end)}</span>"
        return f'<div class="timeline">{strips}<span></span><div class="ends">{ends}</div></div>'


def _html(section: Section) -> str:
    def row(tag: str, cells: list[str] | tuple[str, ...]) -> str:
        return f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in cells)}</tr>\n"

    text = section.text[:1].upper() + section.text[1:]
    page = f"<h2>{escape(section.title)}</h2>" + f"<p>{escape(text)}.</p>" * bool(text)
    if section.rows:
        rows = "".join(row("td", cells) for cells in section.rows[:MOST_ROWS])
        page += f'<div class="scroll"><table>{row("th", section.headings)}{rows}</table></div>'
    more = len(section.rows) - MOST_ROWS
    return page + f"<p>{more:,} more are left out.</p>" * (more > 0)


def _verdict(comparison: Comparison) -> str:
    counts = Counter(one.outcome for one in comparison.findings)
    text = f"found {counts['found']:,} of {counts.total() - counts['outside']:,}"
    if delays := [one.delay for one in comparison.findings if one.outcome == "found"]:
        text += f" (median {_lateness(median(delays))})"
    text += f", only warned of {counts['warned']:,}" * bool(counts["warned"])
    text += f", missed {counts['missed']:,}; {counted(comparison.other_pages, 'other page')}"
    return text + f"; {counts['outside']:,} outside the history" * bool(counts["outside"])


def _described(finding: Finding) -> str:
    return f"{finding.incident.name or finding.incident.match}: {_OUTCOMES[finding.outcome]}"


def _lateness(seconds: float) -> str:
    return f"{_span(abs(seconds))} {'early' if seconds < 0 else 'late'}"


def _span(seconds: float) -> str:
    units = (("d", 86_400), ("h", 3600), ("min", 60))
    unit, size = next((each for each in units if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds / size:.3g} {unit}"


def _moment(time: str) -> str:
    return time[:19].replace("T", " ")
