"""Stand-ins that run the GPU's scoring loop on the host, with the same functions and chunks."""

import sys
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace

import numba
import numpy as np

from colonnade.kernels.cpu.engine import CpuEngine
from colonnade.kernels.engine import Batch
from colonnade.kernels.jit import cached
from colonnade.service.detect.device import ptx
from colonnade.service.detect.recall.batch import search_runs


@dataclass
class HostBuffer:
    data: np.ndarray

    def __getattr__(self, name):
        return getattr(self.data, name)

    def viewed(self, shape, dtype):
        return HostBuffer(self.data.view(dtype).reshape(shape))

    def array(self):
        return self.data


@cache
def _compiled(function):
    return cached(numba.njit(error_model="numpy")(function))


def _done():
    (future := Future()).set_result(None)
    return [future]


class HostCard:
    total_bytes, threads = 1 << 40, 1 << 18
    put = wrap = HostBuffer
    get = staticmethod(HostBuffer.array)
    mark = finish = staticmethod(lambda: None)

    def __init__(self):
        self.launched = {}  # Each function's argument types.

    def queue(self, number, after=None):
        return nullcontext()

    def empty(self, shape, dtype):
        buffer = self.zeros(shape, dtype)
        buffer.data.view(np.uint8)[:] = 0xA5
        return buffer

    def zeros(self, shape, dtype):
        return HostBuffer(np.zeros(shape, dtype))

    def launch(self, function, threads, *arguments):
        self.launched[function] = ptx.signature(arguments)
        for thread in range(threads):
            _compiled(function)(thread, *(getattr(each, "data", each) for each in arguments))

    def recall(self, states, bounds, turn, *by_step):
        for stream in range(states.shape[0]):
            memory = states.data["recall"][stream : stream + 1].copy()
            offsets = bounds.data[turn : turn + 2, stream].copy()
            search_runs(memory, offsets, *(each.data for each in by_step))
            states.data["recall"][stream] = memory[0]

    def upload(self, source, target):
        np.copyto(target.data.reshape(source.shape), source)
        return _done()

    def download(self, source, target, after):
        np.copyto(target, source.data.reshape(target.shape))
        return _done()


def _run_on_device(engine, slots, offsets, inputs, learn):
    return engine.run(Batch(slots, offsets, inputs, learn))


def pretend_to_be_a_gpu(monkeypatch):
    """Every CPU engine then takes the path of a GPU's."""
    card = HostCard()
    module = SimpleNamespace(open_card=lambda device: card)
    monkeypatch.setitem(sys.modules, "colonnade.service.detect.device.card", module)
    monkeypatch.setattr(CpuEngine, "run_on_device", _run_on_device, raising=False)
    monkeypatch.setattr(CpuEngine, "spare_bytes", lambda _: card.total_bytes, raising=False)
    monkeypatch.setattr(CpuEngine, "device_id", 0, raising=False)
    return card
