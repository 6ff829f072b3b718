"""Remote-write requests that wait together are stored together, and still answered one by one."""

import asyncio
import time

import pytest

from colonnade.service.live import loop, writer
from colonnade.service.live.ids import Ids
from colonnade.service.types.problems import Problem
from support.fleet import history, scraped
from support.remote_write import body, series, write
from support.server import serving

NOW = int(time.time()) * 1000 - 60_000
NAMES = ("a_total", "b_total", "c", "d")


@pytest.fixture
def http(tmp_path):
    with serving(tmp_path) as http:
        for step in range(2):
            write(http, *(series(name, (NOW + 1000 * step, step)) for name in NAMES))
        yield http


def values(http, stream):
    return [point["value"] for point in history(http, stream)]


def launches(http):
    return scraped(http, "colonnade_launch_points_count")[0].value


async def gathered(http, monkeypatch, requests):
    """A task for each, once all are waiting."""
    remote_write, own = http.app.state.remote_write, http.app.state.core.loop
    with monkeypatch.context() as patch:
        patch.setattr(loop, "_BATCHES_RUNNING", 0)
        tasks = [asyncio.create_task(remote_write.receive(body(*each))) for each in requests]
        while own.queued_writes < len(tasks):
            await asyncio.sleep(0.001)
    own.step()
    return tasks


def send_together(http, monkeypatch, *requests):
    async def send():
        tasks = await gathered(http, monkeypatch, requests)
        return await asyncio.gather(*tasks, return_exceptions=True)

    return http.portal.call(send)


def test_they_share_a_launch_and_each_is_told_only_its_own_faults(http, monkeypatch):
    before = launches(http)
    sound, invalid, early = send_together(
        http,
        monkeypatch,
        [series("a_total", (NOW + 2000, 4.0), (NOW + 3000, 9.0))],
        [series("b_total", (NOW + 2000, 8.0)), series("c", (2**62, 1.0))],
        [series("d", (NOW + 2000, 5.0), (-1, 1.0))],
    )
    assert launches(http) == before + 1
    assert sound == (2, 0)
    assert invalid.detail.startswith("refused 1 series") and "'c': its timestamp" in invalid.detail
    assert early.detail.startswith("refused 1 series") and "'d': its timestamp" in early.detail
    assert [values(http, name) for name in NAMES] == [[1, 3, 5], [1, 7], [0, 1], [0, 1, 5]]
    assert scraped(http, "colonnade_remote_write_samples_total", outcome="refused")[0].value == 2


def test_a_failure_is_only_that_of_the_request_at_fault(http, monkeypatch):
    original = writer.Writer.run

    def refuse_c(self, writes):
        if any("c" in write.submission.ids.tolist() for write in writes):
            raise Problem(422, "invalid", "not this one")
        return original(self, writes)

    monkeypatch.setattr(writer.Writer, "run", refuse_c)
    requests = [[series(name, (NOW + 2000, 4.0))] for name in ("a_total", "c")]
    sound, failed = send_together(http, monkeypatch, *requests)
    assert sound == (1, 0) and failed.status == 422
    assert (values(http, "a_total"), values(http, "c")) == ([1, 3], [0, 1])


def test_a_stream_in_a_long_job_holds_up_only_its_own_request(http, monkeypatch):
    async def send():
        release = asyncio.Event()
        job = http.app.state.core.loop.run(Ids.of(["c"]), lambda _: release.wait(), is_long=True)
        requests = [[series(name, (NOW + 2000, 4.0))] for name in ("c", "d")]
        held, free = await gathered(http, monkeypatch, requests)
        await free
        await http.app.state.remote_write.receive(body(series("d", (NOW + 3000, 5.0))))
        was_held = not held.done()
        release.set()
        await asyncio.gather(job, held)
        return was_held

    assert http.portal.call(send)
    assert (values(http, "c"), values(http, "d")) == ([0, 1, 4], [0, 1, 4, 5])


def test_requests_for_one_counter_take_turns_so_each_rate_has_the_sample_before(http):
    async def send():
        remote_write, own = http.app.state.remote_write, http.app.state.core.loop
        release, tasks = asyncio.Event(), []
        job = own.run(Ids.of(["a_total"]), lambda _: release.wait())
        for step, total in ((2, 4.0), (3, 9.0), (4, 16.0)):
            sent = body(series("a_total", (NOW + 1000 * step, total)))
            tasks.append(asyncio.create_task(remote_write.receive(sent)))
            while own.queued_writes < len(tasks):
                await asyncio.sleep(0.001)
        tasks[0].cancel()  # Its client has gone.
        release.set()
        await asyncio.gather(job, *tasks[1:])

    http.portal.call(send)
    assert values(http, "a_total") == [1, 3, 5, 7]
