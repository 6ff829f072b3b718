"""`colonnade backup` and `colonnade restore`."""

import os
import tempfile
from pathlib import Path
from typing import IO, Annotated

import typer

from colonnade.service.cli.errors import fail, note, user_errors
from colonnade.service.cli.remote import DEFAULT_URL, ApiKey, Url

CONNECT_SECONDS = 10
PATIENCE_SECONDS = 3600  # The server checks every file before it sends the first byte.


@user_errors()
def backup(
    file: Annotated[Path, typer.Argument(help="Replaced only by a backup that is whole.")],
    url: Url = DEFAULT_URL,
    api_key: ApiKey = None,
    allow_damage: Annotated[
        bool, typer.Option("--allow-damage", help="Save what is sound of a damaged data folder.")
    ] = False,
) -> None:
    """Save all of a running server's streams, as of one moment."""
    from colonnade.service.atomic import sync_directory
    from colonnade.service.store import archive

    if not file.parent.is_dir() or (file.exists() and not file.is_file()):
        fail(f"{file}: name a regular file, in a folder that exists")
    descriptor, name = tempfile.mkstemp(".partial", f"{file.name}.", file.parent)
    partial = Path(name)
    try:
        with open(descriptor, "wb") as target:
            _download(url, api_key, allow_damage, target)
            target.flush()
            os.fsync(descriptor)
        archive.verify(partial)
        partial.replace(file)
    finally:
        partial.unlink(missing_ok=True)
    sync_directory(file.parent)
    caveat = ", with whatever damage the data folder has" * allow_damage
    note(f"saved {file} ({file.stat().st_size / 1e6:,.1f} MB){caveat}")


@user_errors()
def restore(
    file: Annotated[Path, typer.Argument(help="From `colonnade backup`.")],
    data_dir: Annotated[
        Path, typer.Option(envvar="COLONNADE_DATA_DIR", help="A new or empty folder.")
    ] = Path("colonnade-data"),
) -> None:
    """Unpack a backup into a data folder that `colonnade serve` continues from."""
    from colonnade.service.store import archive

    archive.restore(file, data_dir)
    note(f"restored {data_dir}; start `colonnade serve` on it, with the same --rules as before")


def _download(url: str, api_key: str | None, allow_damage: bool, target: IO[bytes]) -> None:
    import httpx

    from colonnade.service.client.connection import refusal
    from colonnade.service.outbound import client_options

    headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
    timeout = httpx.Timeout(PATIENCE_SECONDS, connect=CONNECT_SECONDS)
    try:
        with (
            httpx.Client(
                base_url=url, headers=headers, timeout=timeout, **client_options(url)
            ) as http,
            http.stream("GET", "/v1/backup", params={"allow_damage": allow_damage}) as response,
        ):
            if not response.is_success:
                response.read()
                fail(str(refusal(response)))
            for chunk in response.iter_bytes():
                target.write(chunk)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        fail(f"cannot fetch a backup from {url}: {error}")
