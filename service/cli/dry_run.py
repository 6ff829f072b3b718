"""`colonnade rules dry-run`."""

import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from colonnade.service.cli.errors import fail, note, printable, user_errors
from colonnade.service.cli.remote import DEFAULT_URL, ApiKey, Url

if TYPE_CHECKING:
    from colonnade.service.alerting.rules import Rules
    from colonnade.service.backtest.results import DryRun

PROMETHEUS_LAST = "7d"
REPORT_SECONDS = 10  # Between lines of progress, where there is no terminal to redraw one.

_PROMETHEUS, _KNOWN = "History from Prometheus", "Known incidents"


@user_errors()
def dry_run(
    file: Annotated[Path, typer.Argument(help="A rules file, in YAML.")],
    last: Annotated[
        str | None,
        typer.Option(help="Count only this much. By default all of a server's, or 7d."),
    ] = None,
    pages: Annotated[
        str | None, typer.Option(help="Find the most sensitive setting within a budget, as 3/7d.")
    ] = None,
    report: Annotated[Path | None, typer.Option(help="Also write this HTML file.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="What scores.")] = "auto",
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    prometheus: Annotated[
        str | None, typer.Option(help="Its URL. No server is needed.", rich_help_panel=_PROMETHEUS)
    ] = None,
    match: Annotated[
        list[str] | None,
        typer.Option(
            help="Series to read; may be repeated. By default, what the rules match.",
            rich_help_panel=_PROMETHEUS,
        ),
    ] = None,
    learn: Annotated[
        str,
        typer.Option(help="History before --last that only teaches.", rich_help_panel=_PROMETHEUS),
    ] = "7d",
    incidents: Annotated[
        Path | None,
        typer.Option(
            help="A table with `start`, and any of `end`, `match` and `name`.",
            rich_help_panel=_KNOWN,
        ),
    ] = None,
    tolerance: Annotated[
        str, typer.Option(help="How far outside one a page may lie.", rich_help_panel=_KNOWN)
    ] = "15m",
    time_zone: Annotated[
        str, typer.Option(help="Of its times that name none.", rich_help_panel=_KNOWN)
    ] = "UTC",
    date_order: Annotated[
        Literal["day-first", "month-first", "year-first"] | None,
        typer.Option(help="For dates such as 01/02/2026.", rich_help_panel=_KNOWN),
    ] = None,
) -> None:
    """Score history again under these rules, and list the pages that they would have sent."""
    from colonnade.service.alerting.rules import Rules
    from colonnade.service.atomic import replacing
    from colonnade.service.backtest.known import read_known
    from colonnade.service.backtest.report import Report
    from colonnade.service.backtest.results import Budget
    from colonnade.service.files.read_options import ReadOptions

    # Everything is checked before the long part.
    rules, slack = Rules.load(file), _microseconds("--tolerance", tolerance)
    last = last or (PROMETHEUS_LAST if prometheus else None)
    start = max(time.time_ns() // 1000 - _microseconds("--last", last), 0) if last else None
    if pages:
        Budget.parse(pages)
    if match and not prometheus:
        fail("--match chooses what is read from --prometheus; a server's streams are all scored")
    reading = ReadOptions(time_zone=time_zone, date_order=date_order)
    known, assumed = read_known(incidents, reading) if incidents else ([], [])
    for each in assumed:
        note(f"{incidents}: {each}")
    if report and report.exists() and any(report.samefile(one) for one in (file, incidents) if one):
        fail(f"--report would replace {report}, which is an input")

    with ExitStack() as stack:
        page = stack.enter_context(replacing(report)) if report else None
        with closing(_Progress()) as progress:
            if prometheus and start is not None:
                span = start - _microseconds("--learn", learn), start
                run = _of_prometheus(prometheus, rules, match, span, pages, device, progress)
            else:
                since = None if start is None else start / 1e6
                options = {"start": since, "pages": pages, "device": device}
                run = _of_server(url, api_key, rules, options, progress)
        if not run.points:
            source = (
                "Prometheus has no samples that these rules keep"
                if prometheus
                else "the server has no points"
            )
            fail(source + f" in the last {last}" * bool(last))
        found = Report(file.name, run, known, slack)
        if page:
            page.write(found.page().encode(errors="replace"))
    for cells in found.lines():
        print("  ".join(printable(cell).ljust(len(cell)) for cell in cells))
    for each in found.notes():
        note(each)


def _microseconds(flag: str, duration: str) -> int:
    from colonnade.service.types.settings import duration_seconds

    try:
        return duration_seconds(duration) * 1_000_000
    except ValueError as error:
        raise ValueError(f"{flag}: {error}") from None


def _of_prometheus(
    url: str,
    rules: "Rules",
    selectors: list[str] | None,
    span: tuple[int, int],
    pages: str | None,
    device: str,
    progress: "_Progress",
) -> "DryRun":
    """`span` is of the history that only teaches."""
    from colonnade.service.backtest.prometheus import PrometheusFleet, selectors_in
    from colonnade.service.backtest.results import Budget
    from colonnade.service.backtest.run import Backtest

    if not ((selectors := selectors or selectors_in(rules)) or rules.queries):
        fail("""the rules name no series and no queries: add --match '{job="api"}'""")
    with closing(PrometheusFleet(url, rules, selectors, span[0])) as fleet:
        budget = Budget.parse(pages) if pages else None
        return Backtest(fleet, rules, span[1], device, progress.show).run(budget)


def _of_server(
    url: str, api_key: str | None, rules: "Rules", options: dict[str, Any], progress: "_Progress"
) -> "DryRun":
    import httpx
    import orjson

    from colonnade.service.backtest.results import DryRun
    from colonnade.service.outbound import client_options

    headers = {b"Accept": b"application/x-ndjson"}
    headers |= {b"Authorization": f"Bearer {api_key}".encode()} if api_key else {}
    request: dict[str, Any] = {"json": _without_secrets(rules), "headers": headers}
    request["params"] = {name: value for name, value in options.items() if value is not None}
    patience = httpx.Timeout(None, connect=10)  # It may wait for another backtest.
    try:
        with (
            httpx.Client(base_url=url, timeout=patience, **client_options(url)) as client,
            client.stream("POST", "/v1/rules/dry-run", **request) as reply,
        ):
            if not reply.is_success:
                is_ours = "json" in reply.headers.get("content-type", "") and reply.read()
                fail(
                    (is_ours and reply.json().get("detail"))
                    or f"{url} answered {reply.status_code}"
                )
            # Not `iter_lines`, which also splits at line breaks that JSON leaves in its strings.
            rest = bytearray()
            for part in reply.iter_bytes():
                rest += part
                *lines, rest = rest.split(b"\n") if b"\n" in part else [rest]
                for message in map(orjson.loads, lines):
                    if "result" in message:
                        return DryRun.model_validate(message["result"])
                    if "error" in message:
                        fail(message["error"])
                    progress.show(message["trying"], message["progress"])
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fail(f"cannot reach {url}: {error}. Start a server, or give --prometheus")
    fail(f"{url} gave no backtest; is it a server of this release?")


def _without_secrets(rules: "Rules") -> dict[str, Any]:
    """A backtest calls nobody, so addresses and credentials stay here."""
    from colonnade.service.alerting.sections import Endpoint

    each = {
        "notify": {"__all__": set(Endpoint.model_fields)},
        "queries": {"__all__": {"prometheus"}},
    }
    document = rules.model_dump(mode="json", exclude=each, exclude_defaults=True)
    for number, receiver in enumerate(document.get("notify", ())):
        kind = "webhook" if "webhook" in receiver else "alertmanager"
        receiver[kind] = f"http://receiver-{number}.invalid"
    return document | {"prometheus": {"url": "http://prometheus.invalid"}, "dashboard_url": None}


class _Progress:
    def __init__(self) -> None:
        self._is_terminal, self._noted = sys.stderr.isatty(), time.monotonic()

    def show(self, name: str, share: float) -> None:
        text = f"trying {printable(name)}: {share:.0%}"
        if self._is_terminal:
            print(f"\r{text}\x1b[K", end="", file=sys.stderr, flush=True)
        elif time.monotonic() >= self._noted + REPORT_SECONDS:
            note(text)
            self._noted = time.monotonic()

    def close(self) -> None:
        if self._is_terminal:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
