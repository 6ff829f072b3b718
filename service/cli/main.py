"""Gathers the commands."""

from typing import Annotated

import typer

from colonnade import __version__
from colonnade.service.cli import (
    backfill,
    backup,
    bench_accuracy,
    bench_alerting,
    bench_backtest,
    bench_exchange,
    bench_kernel,
    bench_late,
    bench_memory,
    bench_service,
    bench_table,
    doctor,
    encoder,
    rules,
    score,
    serve,
    worker,
)

app = typer.Typer(
    help="Find anomalies in metric streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(score.score)
app.command()(serve.serve)
app.add_typer(rules.app, name="rules")
app.command()(backfill.backfill)
app.command()(backup.backup)
app.command()(backup.restore)
bench = typer.Typer(help="Measure accuracy and speed.", no_args_is_help=True)
app.add_typer(bench, name="bench")
app.add_typer(encoder.app, name="encoder")
app.command()(worker.worker)
app.command()(doctor.doctor)
bench.command()(bench_accuracy.accuracy)
bench.command()(bench_kernel.kernel)
bench.command()(bench_table.table)
bench.command()(bench_exchange.exchange)
bench.command()(bench_memory.memory)
bench.command()(bench_service.service)
bench.command()(bench_alerting.alerting)
bench.command()(bench_backtest.backtest)
bench.command()(bench_alerting.suspects)
bench.command()(bench_alerting.storm)
bench.command()(bench_alerting.windows)
bench.command()(bench_late.late)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"colonnade {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version and exit.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    app()
