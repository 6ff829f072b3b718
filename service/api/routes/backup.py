"""Backups of a running server."""

import asyncio
import shutil
import tempfile
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from colonnade.service.api.deps import CoreDep
from colonnade.service.live.core import Core
from colonnade.service.store import archive
from colonnade.service.types.problems import Problem

router = APIRouter(tags=["fleet"])

TAR = "application/x-tar"
_CAUSES_SHOWN = 3


@router.get("/v1/backup", response_class=Response, responses={200: {"content": {TAR: {}}}})
async def back_up(
    core: CoreDep,
    allow_damage: Annotated[bool, Query(description="Take it even if files are damaged.")] = False,
) -> Response:
    """Every stream as of one commit, for `colonnade restore`. Scoring goes on meanwhile."""
    if shutil.disk_usage(core.folder.path).free < (needed := core.store.room_to_copy()):
        detail = f"a backup needs {needed:,} bytes free in the data folder; make room"
        raise Problem(507, "no_room", detail)
    await asyncio.shield(core.eraser.erase())
    copy = Path(tempfile.mkdtemp(dir=core.folder.scratch))
    try:
        if (causes := await _copy_checked(core, copy)) and not allow_damage:
            others = f", and {len(causes) - _CAUSES_SHOWN:,} more" * (len(causes) > _CAUSES_SHOWN)
            detail = (
                f"the data folder is damaged: {'; '.join(causes[:_CAUSES_SHOWN])}{others}. Keep "
                "your last backup. To save what is sound beside it, pass --allow-damage "
                "(allow_damage=true)"
            )
            raise Problem(409, "folder_damaged", detail)
    except BaseException:
        shutil.rmtree(copy, ignore_errors=True)
        raise
    return _Backup(copy)


async def _copy_checked(core: Core, copy: Path) -> list[str]:
    """Returns what is damaged."""
    damage = await core.store.copy_to(copy)
    await core.upkeep.scrubber.check_snapshots(damage.snapshots)
    return damage.causes or [problem.detail for problem in core.registry.damaged.values()]


class _Backup(StreamingResponse):
    """Deletes its copy also when the client goes away, which a background task would not."""

    def __init__(self, copy: Path) -> None:
        super().__init__(archive.pack(copy), media_type=TAR)
        self._copy = copy

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await super().__call__(scope, receive, send)
        finally:
            await asyncio.to_thread(shutil.rmtree, self._copy, ignore_errors=True)
