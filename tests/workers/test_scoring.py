"""A worker that also encodes and judges gives the host's bits, in results and in state."""

from contextlib import closing
from types import SimpleNamespace

import numpy as np
import pytest

from colonnade.kernels.devices import open_engine
from colonnade.kernels.presets import PRESETS
from colonnade.service.detect.device import batches
from colonnade.service.detect.streams import Streams
from colonnade.service.types.points import Points
from colonnade.service.workers import direct, scoring
from colonnade.service.workers.group import Group
from colonnade.service.workers.hub import Hub
from colonnade.service.workers.spec import GroupSpec
from support.host_card import pretend_to_be_a_gpu
from support.varied_streams import assert_same_bits, outcome, outcome_on

SMALL = {"small": PRESETS["small"]}


def through_a_worker(monkeypatch, device, rows, streams, answer):
    """Each of the two batches takes three commands."""
    monkeypatch.setattr(batches, "WORKER_STREAMS_A_CORE", 0)
    monkeypatch.setattr(batches, "WORKER_LEAST_POINTS", 100)
    monkeypatch.setattr(scoring, "MOST_STREAMS", streams // 3 + 1)
    kinds = []
    monkeypatch.setattr(Hub, "ask_directly", lambda hub, m: kinds.append(m.kind) or answer(hub, m))
    with closing(
        Group(GroupSpec(presets=SMALL, device=device, shards=1, max_streams=streams))
    ) as group:
        group.start()
        engine = group.engines["small"]
        assert engine.can_score == (device == "cuda")
        engine.can_score = True
        found = outcome(engine, rows, streams)
    assert kinds == ["score"] * 6
    return found


def test_the_command_carries_all_that_the_loop_needs(monkeypatch):
    expected, engine = outcome_on("cpu", 900, 15), open_engine(PRESETS["small"], "cpu", 15)
    monkeypatch.setattr(Group, "queue_edit", lambda _, pool, slot, seed: engine.clear(slot, seed))
    pretend_to_be_a_gpu(monkeypatch)
    scoring.warm_up(engine)

    def answer_here(hub, message):
        datagram = hub.shared.put(message, direct.COMMANDS)
        command = hub.shared.receive(SimpleNamespace(recv=lambda size: datagram[:size]))
        scoring.answer(engine, **command.arrays)

    assert_same_bits(through_a_worker(monkeypatch, "cpu", 900, 15, answer_here), expected)


@pytest.mark.gpu
@pytest.mark.parametrize(("rows", "streams"), [(900, 15), (6000, 40), (700, 3500)])
def test_a_gpu_worker_equals_the_host(monkeypatch, rows, streams):
    found = through_a_worker(monkeypatch, "cuda", rows, streams, Hub.ask_directly)
    assert_same_bits(found, outcome_on("cpu", rows, streams))


def test_only_batches_of_many_long_streams_are_scored_in_a_worker():
    many = batches.WORKER_STREAMS_A_CORE * batches.core_count()

    def suits(lengths):
        offsets = np.cumsum([0, *lengths])
        points = Points(np.zeros(len(lengths)), offsets, *np.zeros((2, offsets[-1])))
        return batches.suits_worker(SimpleNamespace(can_score=True), points)

    assert suits([200] * many)
    unsuited = [], [100] * many, [200] * (many - 1), [200] * many + [2000], [2100] * 1000
    assert not any(map(suits, unsuited))


def test_the_largest_command_fits_in_shared_memory():
    """A larger one would go by ZeroMQ, and its results would not come back."""
    streams = Streams(PRESETS["small"], 1)
    program, scores = streams.device_program(np.zeros(0, np.int32)), batches.blank_scores((1,))
    stream = program.states.itemsize + program.options.itemsize + 4 + 8  # Its model and offset.
    point = 8 + 8 + sum(column.nbytes for column in vars(scores).values() if column is not None)
    zones = 16 << 20  # Far more than a pool's time zones take.
    largest = scoring.MOST_STREAMS * stream + batches._WORKER_POINTS * point + zones
    assert largest <= direct.MOST_BYTES
