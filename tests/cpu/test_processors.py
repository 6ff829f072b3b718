"""The CPU engine compiles other code for other processors, and all must give the same bits."""

import os
import subprocess
import sys
import zlib
from dataclasses import astuple
from pathlib import Path

import pytest
from llvmlite.binding import get_host_cpu_features

from colonnade.kernels.devices import open_engine
from support.models import SHAPES, batch_of, pack, wandering_patterns


def checksums():
    """Of the scores and the learned state. One width of cell id, as each is compiled apart."""
    for name, shape in SHAPES.items():
        if shape.source_bytes == 2 and name != "compact":  # `small` compiles the same loop.
            engine = open_engine(shape, "cpu", 1)
            engine.clear(0, 1)
            activity = engine.run(batch_of({0: pack(wandering_patterns(shape, 300, 1), shape)}))
            arrays = (activity.raw_score, *astuple(engine.export(0)))
            yield f"{name} {zlib.crc32(b''.join(array.tobytes() for array in arrays))}"


@pytest.mark.parametrize("feature", ["sse2", "avx2"])
def test_an_older_instruction_set_gives_the_same_bits(feature):
    if not get_host_cpu_features().get(feature):
        pytest.skip(f"needs a processor with {feature}")
    environment = os.environ | {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": f"+{feature}",
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
    }
    printed = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    assert printed.splitlines() == list(checksums())


if __name__ == "__main__":
    print(*checksums(), sep="\n")
