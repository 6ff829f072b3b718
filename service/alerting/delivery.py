"""Delivers one receiver's queue, in order and at least once, apart from the path of a point."""

import asyncio
import logging
import sqlite3
import time
from collections.abc import Callable
from functools import partial

import httpx
import orjson
from pydantic import HttpUrl

from colonnade.service.alerting import groups, incidents, outbox, payloads
from colonnade.service.alerting.endpoints import client_for, headers_for
from colonnade.service.alerting.incidents import Incident
from colonnade.service.alerting.metrics import AlertMetrics
from colonnade.service.alerting.sections import Receiver
from colonnade.service.live.core import Core
from colonnade.service.store.history import Window
from colonnade.service.types import clock
from colonnade.service.types.problems import quote

log = logging.getLogger(__name__)

BATCH = 100
POLL_SECONDS = 0.5
REST_SECONDS = 0.2  # After a full batch, whose reading and posting take the GIL from writes.
QUICK_RENEW_SECONDS = 10  # While few are open, so that a page shows the present value.
LONGEST_PAUSE_SECONDS = 60
TIMEOUT_SECONDS = 10
# These blame the body, so another try would only hold up the rest. Any other failure, a wrong
# key or path included, can be mended at the receiver.
FINAL = (400, 413, 422)


class DeliveryError(Exception):
    pass


class Sender:
    def __init__(
        self,
        core: Core,
        metrics: AlertMetrics,
        receiver: Receiver,
        name: str,
        dashboard: HttpUrl | None,
        current: Callable[[Incident], Incident],
    ) -> None:
        """`name` stands for the receiver in logs and metrics, since its URL may be a secret."""
        self._metrics, self._receiver, self._name = metrics, receiver, name
        # The follower's own `read` would hurry it.
        self._follower, self._read = core.follower, core.store.derived.read
        self._queue, self._dashboard = outbox.queue_of(receiver), dashboard
        self._url = httpx.URL(str(receiver.address))
        if receiver.alertmanager:
            base = self._url.path.rstrip("/").removesuffix("/api/v2/alerts")
            self._url = self._url.copy_with(path=f"{base}/api/v2/alerts")
        self._renew_at, self._rest_until, self._current = 0.0, 0.0, current
        metrics.pending.labels(name)  # So that a scrape just after a reload still has the series.

    async def run(self) -> None:
        pause = POLL_SECONDS
        while True:
            try:
                # A new client after each failure, so that a renewed `ca_file` is read.
                async with await asyncio.to_thread(client_for, self._receiver) as client:
                    while True:
                        await self._catch_up(client)
                        await asyncio.sleep(pause := POLL_SECONDS)
            except Exception as error:
                pause = min(2 * pause, LONGEST_PAUSE_SECONDS)
                self._metrics.delivery_failures.labels(self._name).inc()
                cause = str(error) or type(error).__name__
                log.warning("cannot notify %s: %s; next try in %g s", self._name, cause, pause)
            await asyncio.sleep(pause)

    async def _catch_up(self, client: httpx.AsyncClient) -> None:
        await self._tell_news(client)
        if self._receiver.alertmanager and time.monotonic() >= self._renew_at:
            last, renewed = 0, 0
            while page := await self._read(partial(self._firing, after=last)):
                last, firing = page
                if firing := [one for one in firing if outbox.is_for(self._receiver, one)]:
                    await self._post(client, firing)
                renewed += len(firing)
                await self._tell_news(client)  # Renewing a storm takes many seconds.
            pause = payloads.RENEW_SECONDS if renewed > BATCH else QUICK_RENEW_SECONDS
            self._renew_at = time.monotonic() + min(pause, payloads.RENEW_SECONDS)

    async def _tell_news(self, client: httpx.AsyncClient) -> None:
        queue = self._queue
        while waiting := await self._read(partial(outbox.size, queue=queue)):
            self._metrics.pending.labels(self._name).set(waiting)
            if news := await self._read(partial(outbox.peek, queue=queue, limit=BATCH)):
                taken = await self._post(client, list(news.values()))
                remove = partial(outbox.remove, queue=queue, last=max(news))
                await self._follower.commit(remove, hurry=False)
                self._metrics.notifications.labels("sent" if taken else "refused").inc(len(news))
        self._metrics.pending.labels(self._name).set(0)

    def _firing(self, db: sqlite3.Connection, after: int) -> tuple[int, payloads.News] | None:
        """Of the next page of open ones, if there is one: its last id, and those that were told."""
        if self._receiver.per == "group":
            found = groups.page(db, "open", Window(), after, BATCH, newest_first=False)
            told = groups.reports(db, [one for one in found if one.alert_labels], self._current)
            return (found[-1].id, told) if found else None
        own = incidents.page(db, "open", None, Window(), after, BATCH, newest_first=False)
        return (own[-1].id, [self._current(one) for one in own if one.notified]) if own else None

    def _body(self, news: payloads.News) -> bytes:
        given = news, self._receiver, self._dashboard
        if self._receiver.alertmanager:
            return orjson.dumps(payloads.for_alertmanager(*given, clock.now()))
        return orjson.dumps(payloads.for_webhook(*given))

    async def _post(self, client: httpx.AsyncClient, news: payloads.News) -> bool:
        """False if the receiver refuses these for good."""
        await asyncio.sleep(self._rest_until - time.monotonic())
        self._rest_until = time.monotonic() + REST_SECONDS * len(news) / BATCH
        body = await asyncio.to_thread(self._body, news)
        headers = await headers_for(self._receiver, "application/json")
        # One limit for the whole exchange, which a reply that trickles in cannot stretch.
        async with (
            asyncio.timeout(TIMEOUT_SECONDS),
            client.stream("POST", self._url, content=body, headers=headers) as reply,
        ):
            if reply.is_success:
                return True
            beginning = await anext(reply.aiter_text(), "")
        answer = f"it answered {reply.status_code} {quote(beginning)}"
        if reply.status_code not in FINAL:
            raise DeliveryError(answer)
        log.error("%s refused %d notifications: %s", self._name, len(news), answer)
        return False
