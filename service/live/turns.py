"""Ways to wait for work, and to keep the event loop from waiting."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


async def finish_all(operations: Sequence[Awaitable[T]]) -> list[T]:
    """Like `gather`, but a failure is raised only once nothing is left running."""
    if len(operations) == 1:
        return [await operations[0]]
    results = []
    for result in await asyncio.gather(*operations, return_exceptions=True):
        if isinstance(result, BaseException):
            raise result
        results.append(result)
    return results


async def off_loop(heavy: bool, work: Callable[..., T], *arguments: Any) -> T:
    """Heavy work gets a thread. Light work is quicker than the change of threads."""
    return await asyncio.to_thread(work, *arguments) if heavy else work(*arguments)
