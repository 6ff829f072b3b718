"""Choosing a device, and opening an engine on it."""

from dataclasses import dataclass
from typing import Any, Literal

import psutil

from colonnade.kernels.cgroup import allowed_bytes
from colonnade.kernels.engine import DeviceError, Engine
from colonnade.kernels.shape import ModelShape, Shard

OLDEST_ARCHITECTURE = 80
_WHOLE = Shard()


@dataclass(frozen=True)
class DeviceChoice:
    device: Literal["cpu", "cuda"]
    reason: str


def _usable_gpu() -> str:
    """The name of the thread's current GPU."""
    try:
        import cupy
    except ImportError as error:
        cause = "is not installed" if error.name == "cupy" else f"does not load ({error})"
        raise DeviceError(f"CuPy {cause}; it comes with Colonnade's `gpu` extra") from error
    try:
        device = cupy.cuda.Device()
        name: str = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
    except RuntimeError as error:
        raise DeviceError(f"CUDA finds no GPU ({error})") from error
    if int(device.compute_capability) < OLDEST_ARCHITECTURE:
        raise DeviceError(f"{name} is older than compute capability 8.0, which the kernel needs")
    return name


def choose_device(wanted: str) -> DeviceChoice:
    if wanted not in ("auto", "cpu", "cuda"):
        raise ValueError(f"device must be auto, cpu or cuda, not {wanted!r}")
    if wanted == "cpu":
        return DeviceChoice("cpu", "it was asked for")
    try:
        return DeviceChoice("cuda", f"found {_usable_gpu()}")
    except DeviceError as error:
        if wanted == "cuda":
            raise DeviceError(
                f"cannot use device cuda: {error}. Run `colonnade doctor`."
            ) from error
        return DeviceChoice("cpu", str(error))


def open_engine(shape: ModelShape, device: str, capacity: int, link: Any = None) -> Engine:
    """With a `link` (a CpuLink or a GpuLink, to suit the device) the engine holds one shard."""
    if capacity < 1:
        raise ValueError(f"a pool needs room for at least one model, not {capacity}")
    if link is not None and link.size == 1:
        link = None
    if choose_device(device).device == "cuda":
        from colonnade.kernels.gpu.engine import GpuEngine

        return GpuEngine(shape, capacity, link)
    from colonnade.kernels.cpu.engine import CpuEngine

    return CpuEngine(shape, capacity, link)


def model_bytes(shape: ModelShape, device: str, shard: Shard = _WHOLE) -> int:
    """What one model's shard reserves. A CPU pool touches that memory only as the model grows."""
    if device == "cuda":
        from colonnade.kernels.gpu.layout import model_bytes as gpu_bytes

        return gpu_bytes(shape, shard)
    from colonnade.kernels.cpu.layout import model_bytes as cpu_bytes

    return cpu_bytes(shape, len(shard.columns(shape)))


def check_room(shape: ModelShape, device: str, models: int, beside: int = 0) -> None:
    """With so many bytes `beside` each. A CPU would otherwise run out only later, as they grow."""
    if (needed := models * (model_bytes(shape, device) + beside)) > (free := free_bytes(device)):
        raise MemoryError(
            f"{models:,} more models can grow to {needed / 1e9:,.1f} GB, and the {device} device "
            f"has {free / 1e9:,.1f} GB free: use fewer streams, or a smaller model"
        )


def free_bytes(device: str) -> int:
    if device == "cuda":
        import cupy

        return int(cupy.cuda.runtime.memGetInfo()[0])
    return int(min(psutil.virtual_memory().available, allowed_bytes()))
