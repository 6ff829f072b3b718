"""Keeps the service's background work from ending unseen."""

import asyncio
import logging
import os
import threading
from collections.abc import Awaitable, Callable
from time import monotonic

from prometheus_client import Counter

log = logging.getLogger("colonnade")

FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 1.0, 60.0


def keep_running(
    name: str, work: Callable[[], Awaitable[object]], failures: Counter
) -> asyncio.Task[None]:
    """Runs `work` until it returns or is cancelled, and starts it again whenever it fails."""
    failed = failures.labels(name)  # It must exist at zero for its first increase to be seen.

    async def run() -> None:
        pause = FIRST_PAUSE_SECONDS
        while True:
            began = monotonic()
            try:
                await work()
                return
            except Exception:
                if monotonic() - began > LONGEST_PAUSE_SECONDS:
                    pause = FIRST_PAUSE_SECONDS
                log.exception("the task %s failed, and restarts in %g s", name, pause)
                failed.inc()
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_PAUSE_SECONDS)

    return asyncio.create_task(run(), name=name)


def exit_when_a_thread_dies() -> None:
    """Requests would wait for it for ever, while a restart recovers all that was acknowledged."""

    def died(death: threading.ExceptHookArgs) -> None:
        name = death.thread.name if death.thread else "unknown"
        log.critical("the thread %s failed, so the server stops", name, exc_info=death.exc_value)
        os._exit(1)  # An orderly stop would wait for that thread too.

    threading.excepthook = died
