"""`colonnade bench kernel`."""

import json
from collections.abc import Iterator
from dataclasses import asdict
from enum import StrEnum
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from colonnade.service.cli.bench_options import AsJson, NabData
from colonnade.service.cli.errors import fail, note, user_errors

if TYPE_CHECKING:
    from colonnade.service.bench.kernel.figures import Figure
    from colonnade.service.types.points import Points


class Case(StrEnum):
    MANY = "many"
    LONE = "lone"
    LIVE = "live"
    AGED = "aged"
    HOST = "host"
    RESIDENT = "resident"
    LOADS = "loads"
    MODES = "modes"
    SCALING = "scaling"
    RECALL = "recall"
    CORE = "core"
    CORES = "cores"
    RECALL_CORE = "recall-core"


CPU_CASES = (Case.CORE, Case.CORES, Case.RECALL_CORE)


@user_errors()
def kernel(
    data: NabData,
    only: Annotated[
        list[Case] | None,
        typer.Option(
            help="Cases, as in docs/performance.md; repeatable. The last three need no GPU.",
            show_default="all that the device can run",
        ),
    ] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to run.")] = "auto",
    most_streams: Annotated[
        int | None, typer.Option(min=1, help="Use no more streams than this on the GPU.")
    ] = None,
    chart: Annotated[
        Path | None, typer.Option(help="Draw the `scaling` case into this SVG or PNG file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure the engines' speed on NAB data, with learning on."""
    from rich.console import Console

    from colonnade.kernels.devices import choose_device
    from colonnade.service.bench.kernel.figures import as_table, draw_scaling
    from colonnade.service.bench.kernel.inputs import nab_points
    from colonnade.service.workers.ranks import device_name

    choice = choose_device(device)
    cases = list(only or (Case if choice.device == "cuda" else CPU_CASES))
    if chart:
        cases.append(Case.SCALING)
        if chart.suffix.lower() not in (".svg", ".png") or not chart.parent.is_dir():
            fail(f"--chart needs a .svg or .png file in a folder that exists, not {chart}")
        if not find_spec("matplotlib"):
            fail("--chart needs matplotlib, which comes with Colonnade's `bench` extra")
    if choice.device == "cpu" and (wanting := [case for case in cases if case not in CPU_CASES]):
        fail(f"the case {wanting[0]} needs a GPU, but the device is the CPU: {choice.reason}")
    note(f"Using {choice.device}: {choice.reason}.")

    figures = list(_measure(list(dict.fromkeys(cases)), nab_points(data), most_streams))
    hardware = device_name(choice.device)
    if as_json:
        print(json.dumps({"device_name": hardware, "rows": list(map(asdict, figures))}, indent=2))
    else:
        Console(width=160).print(as_table(figures, hardware))  # A narrow table would cut figures.
    if chart:
        draw_scaling([figure for figure in figures if figure.case == Case.SCALING], hardware, chart)


def _measure(cases: list[Case], points: "Points", most_streams: int | None) -> Iterator["Figure"]:
    from colonnade.service.bench.kernel import cpu, recall

    if set(cases) - set(CPU_CASES):
        from colonnade.service.bench.kernel.gpu import GpuBench

        gpu = GpuBench(points, most_streams)
    for case in cases:
        note(f"Measuring {case}…")
        if case == Case.RECALL:
            yield from recall.on_gpu(points, most_streams)
        elif case == Case.RECALL_CORE:
            yield from recall.on_one_core(points)
        else:
            yield from getattr(cpu, case)(points) if case in CPU_CASES else getattr(gpu, case)()
