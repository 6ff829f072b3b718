"""`colonnade worker`: lends this host's GPUs or CPU to a front end elsewhere."""

import signal
import sys
from typing import Annotated, Literal

import typer

from colonnade.service.cli.errors import note, user_errors


@user_errors()
def worker(
    join: Annotated[
        str,
        typer.Option(
            envvar="COLONNADE_JOIN",
            metavar="HOST:PORT",
            help="The front end's --worker-listen address.",
        ),
    ],
    worker_secret: Annotated[
        str | None,
        typer.Option(envvar="COLONNADE_WORKER_SECRET", help="The same as the front end's."),
    ] = None,
    device: Annotated[
        Literal["auto", "cpu", "cuda"],
        typer.Option(envvar="COLONNADE_DEVICE", help="Where the models run."),
    ] = "auto",
    processes: Annotated[
        int | None,
        typer.Option(
            envvar="COLONNADE_PROCESSES",
            min=1,
            show_default="one for each GPU, or 1",
            help="Worker processes to run.",
        ),
    ] = None,
    ranks_per_gpu: Annotated[
        int,
        typer.Option(
            envvar="COLONNADE_RANKS_PER_GPU",
            min=1,
            help="Ranks in each process, for testing shards on one card.",
        ),
    ] = 1,
) -> None:
    """Hold and score streams for a server in another container or on another host."""
    from colonnade.comm.probe import CURE
    from colonnade.service.workers.cards import find_cards
    from colonnade.service.workers.launch import keep_workers, plan_launches
    from colonnade.service.workers.layouts import first_fault
    from colonnade.service.workers.wire import check_secret, tcp_endpoint

    endpoint = tcp_endpoint(join)
    check_secret(worker_secret)
    cards = find_cards(device)
    for sentence in cards.too_old:
        note(f"{sentence}, and is left out.")
    processes = processes or len(cards.usable) or 1
    gpus = cards.usable[:processes] or range(processes)
    if len(gpus) < processes:
        raise ValueError(f"{processes} processes need as many GPUs, and this host has {len(gpus)}")
    if fault := first_fault([pair for pair in cards.peers if set(pair) <= set(gpus)]):
        raise ValueError(f"{fault}. {CURE}. Or serve with --shards 1, and a worker for each GPU")
    chosen = "cuda" if cards.usable else "cpu"
    note(f"Offering {processes * ranks_per_gpu} {chosen} rank(s) to {join}.")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    keep_workers(plan_launches(endpoint, worker_secret, chosen, gpus, ranks_per_gpu), note)
