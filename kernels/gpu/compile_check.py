"""Builds the kernels with nvcc for each supported architecture. It needs no GPU."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from colonnade.comm.gpu import session_options
from colonnade.kernels.gpu.build import OPTIONS, fused_constants, model_constants, source_text
from colonnade.kernels.gpu.plan import Card, LaunchOptions, Topology, choose_variants
from colonnade.kernels.presets import PRESETS
from colonnade.kernels.shape import ModelShape, Shard
from colonnade.kernels.threads import core_count

Build = tuple[str, str, tuple[str, ...]]  # A name, the source, and nvcc's options.

ARCHITECTURES = (80, 90, 100)
_GIN_BACKENDS = ("PROXY", "GDAKI")
_EVERY_MODE = ModelShape(inhibition="threshold", boost_percent=50, predicted_decrement=1)


def builds(architecture: int) -> Iterator[Build]:
    default, target = PRESETS["default"], (f"-arch=sm_{architecture}",)
    cases = {
        "small": (PRESETS["small"], Topology(), LaunchOptions()),
        "small by blocks": (PRESETS["small"], Topology(3), LaunchOptions(team="block")),
        "default": (default, Topology(), LaunchOptions(team="block")),
        "default on 8 shards": (default, Topology(8), LaunchOptions()),
        "threshold": (_EVERY_MODE, Topology(), LaunchOptions()),
        "classic on 3 shards": (PRESETS["classic"], Topology(3), LaunchOptions()),
        "default over a network": (default, Topology(2, network=True), LaunchOptions()),
        "wide": (PRESETS["wide"], Topology(), LaunchOptions()),
        "wide on 2 shards": (PRESETS["wide"], Topology(2, 2), LaunchOptions()),
    }
    if architecture >= 90:
        plain = LaunchOptions(input_loads="plain", team="block")
        cases["default without TMA"] = default, Topology(), plain
    for name, (shape, topology, options) in cases.items():
        variant = choose_variants(shape, Card(architecture, 132, True), topology, options)[-1]
        constants = fused_constants(shape, Shard(0, topology.ranks), variant)
        source = source_text(variant.source, constants)
        if topology.network:
            for backend in _GIN_BACKENDS:
                yield f"{name}, {backend}", source, (*target, *session_options(backend))
        else:
            yield name, source, target
    yield "link probe", source_text("probe.cu", {}), target
    yield "storage", source_text("storage.cu", model_constants(default, Shard())), target
    yield "rows", source_text("rows.cu", {}), target
    yield "memory probe", source_text("memory_probe.cu", {}), target


def compiles(build: Build) -> bool:
    name, source, options = build
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "kernel.cu").write_text(source)
        command = ["nvcc", "-cubin", *OPTIONS, *options, *sys.argv[1:], "kernel.cu"]
        nvcc = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    print(
        f"{'FAILED' if nvcc.returncode else 'built'}: {name}, {options[0]}\n{nvcc.stderr}", end=""
    )
    return nvcc.returncode == 0


if __name__ == "__main__":
    with ThreadPoolExecutor(core_count()) as pool:
        every = [build for architecture in ARCHITECTURES for build in builds(architecture)]
        sys.exit(not all(list(pool.map(compiles, every))))
