"""`colonnade serve`."""

import logging
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from colonnade.service.cli.errors import user_errors
from colonnade.service.cli.startup import announce_compiling, without_optional_imports

_SIZE = re.compile(r"([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?", re.IGNORECASE)


def _option(name: str, panel: str, meaning: str, **more: Any) -> Any:
    variable = "COLONNADE_" + name.upper().replace("-", "_")
    return typer.Option(f"--{name}", envvar=variable, help=meaning, rich_help_panel=panel, **more)


def _server(name: str, meaning: str, **more: Any) -> Any:
    return _option(name, "Server", meaning, **more)


def _devices(name: str, meaning: str, **more: Any) -> Any:
    return _option(name, "Devices", meaning, **more)


def _limits(name: str, meaning: str, **more: Any) -> Any:
    return _option(name, "Limits", meaning, **more)


@user_errors()
@without_optional_imports()
def serve(
    host: Annotated[str, _server("host", "Beyond loopback, set --api-key.")] = "127.0.0.1",
    port: Annotated[int, _server("port", "0 picks a free one.", min=0, max=65_535)] = 8000,
    data_dir: Annotated[Path, _server("data-dir", "Where all state is kept.")] = Path(
        "colonnade-data"
    ),
    api_key: Annotated[str | None, _server("api-key", "Its holder may do anything.")] = None,
    read_key: Annotated[str | None, _server("read-key", "Its holder may only read.")] = None,
    write_key: Annotated[
        str | None, _server("write-key", "Its holder may only send points.")
    ] = None,
    no_auth: Annotated[bool, _server("no-auth", "Listen beyond loopback without a key.")] = False,
    rules: Annotated[Path | None, _server("rules", "Rules and notifications, in YAML.")] = None,
    demo: Annotated[bool, _server("demo", "Feed in generated streams.")] = False,
    device: Annotated[str, _devices("device", "auto, cpu or cuda.")] = "auto",
    shards: Annotated[
        int | None, _devices("shards", "Split each model; by default over a pair of GPUs.", min=1)
    ] = None,
    groups: Annotated[
        int | None,
        _devices(
            "groups", "Sets of shards to spread streams over; with --shards, 1 by default.", min=1
        ),
    ] = None,
    ranks_per_gpu: Annotated[int, _devices("ranks-per-gpu", "For testing on one card.", min=1)] = 1,
    worker_listen: Annotated[
        str | None, _devices("worker-listen", "HOST:PORT at which to await `colonnade worker`.")
    ] = None,
    worker_secret: Annotated[str | None, _devices("worker-secret", "Shared with those.")] = None,
    models: Annotated[
        str | None,
        _devices("models", "Serve only these presets, with commas; new streams get the first."),
    ] = None,
    memory: Annotated[
        str | None,
        _devices("memory", "For models, on each device; by default 90% of what is free."),
    ] = None,
    max_streams: Annotated[
        int | None, _devices("max-streams", "Cap on each preset's pool.", min=1)
    ] = None,
    idle_after: Annotated[
        str, _limits("idle-after", "A stream this quiet may be unloaded.")
    ] = "2m",
    expire_after: Annotated[str, _limits("expire-after", "One this quiet is deleted.")] = "30d",
    history_age: Annotated[str, _limits("history-age", "How long points are kept.")] = "14d",
    history_size: Annotated[str, _limits("history-size", "The disk they may take.")] = "20GB",
    max_future: Annotated[str, _limits("max-future", "How far a timestamp may be ahead.")] = "10m",
    max_body: Annotated[str, _limits("max-body", "A request's size.")] = "64MiB",
    snapshot_points: Annotated[
        int | None,
        _limits(
            "snapshot-points",
            "Between a stream's snapshots; by default, when replay would cost more.",
            min=1,
        ),
    ] = None,
) -> None:
    """Score streams over HTTP, durably."""
    from colonnade.service import app
    from colonnade.service.live.config import EVERY_MODEL
    from colonnade.service.workers.group import GroupFailure

    options = app.Options(
        data_dir=data_dir,
        api_key=api_key.strip() if api_key else None,
        read_key=read_key.strip() if read_key else None,
        write_key=write_key.strip() if write_key else None,
        no_auth=no_auth,
        rules=rules,
        demo=demo,
        device=device,
        shards=shards,
        groups=groups,
        ranks_per_gpu=ranks_per_gpu,
        worker_listen=worker_listen,
        worker_secret=worker_secret,
        models=tuple(dict.fromkeys(map(str.strip, models.split(",")))) if models else EVERY_MODEL,
        memory_bytes=_bytes("--memory", memory) if memory else None,
        max_streams=max_streams,
        idle_after=_seconds("--idle-after", idle_after, least=0),
        expire_after=_seconds("--expire-after", expire_after),
        history_age=_seconds("--history-age", history_age),
        history_bytes=_bytes("--history-size", history_size),
        max_future=_seconds("--max-future", max_future, least=0),
        max_body_bytes=_bytes("--max-body", max_body),
        snapshot_points=snapshot_points,
    )
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("colonnade").setLevel(logging.INFO)
    with user_errors(GroupFailure), announce_compiling():
        app.serve(options, host, port)


def _seconds(flag: str, text: str, least: int = 1) -> int:
    from colonnade.service.types.settings import duration_seconds

    try:
        seconds = duration_seconds(text)
    except ValueError as error:
        raise ValueError(f"{flag}: {error}") from None
    if not least <= seconds <= 36_500 * 86_400:
        raise ValueError(f"{flag} must lie between {least}s and 36500d")
    return seconds


def _bytes(flag: str, text: str) -> int:
    if match := _SIZE.fullmatch(text):
        number, prefix, binary = match.groups()
        power = "kmgt".index(prefix.lower()) + 1 if prefix else 0
        if size := int(float(number) * (1024 if binary else 1000) ** power):
            return size
    raise ValueError(f"{flag}: {text[:40]!r} is not a size such as 500MB or 8GiB")
