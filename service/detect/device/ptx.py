"""Compiles a Python function for a GPU: Numba makes its LLVM code, and LLVM makes PTX of that.

Numba's CUDA target has its own `min`, `floor` and division, and fuses multiplies with adds. Here
both devices start from the same instructions, so they round alike.
"""

import hashlib
import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from math import prod
from pathlib import Path
from typing import Any, Protocol

import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.caching import FunctionCache

from colonnade.kernels.engine import DeviceError
from colonnade.kernels.jit import sources_digest
from colonnade.service.atomic import write_atomically
from colonnade.service.detect.device.threads import MEETING_MARK, STEP_MARK

ENTRY = "each_stream"
ARCHITECTURE = "sm_80"  # The driver translates it for any later card.
_TRIPLE = "nvptx64-nvidia-cuda"
_BARRIER = 'call void asm sideeffect "barrier.sync 0;", ""() convergent'
# What would give other bits than a CPU, or needs a library: ptxas fuses an add that has no `.rn`.
_UNSOUND = re.compile(r"\bfma\.|\.approx|\.ftz|div\.full|\b(?:add|sub|mul)\.f\d\d|\.extern .*")

Threaded = Callable[..., None]  # Its first argument is the thread's number.


class Array(Protocol):
    """A contiguous array on the device."""

    @property
    def address(self) -> int: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def shape(self) -> tuple[int, ...]: ...


Argument = Array | int | tuple[Any, ...]  # A tuple, named or not, holds more of them.


def type_of(argument: Argument) -> Any:
    if isinstance(argument, tuple):
        return numba.types.BaseTuple.from_types(list(map(type_of, argument)), type(argument))
    if isinstance(argument, int):
        return numba.int64
    return numba.types.Array(numba.from_dtype(argument.dtype), len(argument.shape), "C")


def parameters(argument: Argument) -> list[int]:
    """Numba passes an array as two owners, its size, item size, address, shape and strides."""
    if isinstance(argument, tuple):
        return [word for each in argument for word in parameters(each)]
    if isinstance(argument, int):
        return [argument]
    shape, item = argument.shape, argument.dtype.itemsize
    strides = [prod(shape[axis + 1 :]) * item for axis in range(len(shape))]
    return [0, 0, prod(shape), item, argument.address, *shape, *strides]


def load_ptx(function: Threaded, types: tuple[Any, ...]) -> str:
    """Kept on disk beside Numba's own code, where there is room."""
    function = getattr(function, "py_func", function)  # Where the host's loop inlines it too.
    sources = [sources_digest(Path(inspect.getfile(each))) for each in (function, compile_ptx)]
    identity = repr((sources, [str(kind) for kind in types]))
    name = f"{function.__name__}.{hashlib.sha256(identity.encode()).hexdigest()[:24]}.ptx"
    with suppress(OSError, RuntimeError):  # It is not there yet, or Numba has no folder.
        return Path(FunctionCache(function).cache_path, name).read_text()
    ptx = compile_ptx(function, types)
    with suppress(OSError, RuntimeError):  # Numba warns of that for its own code.
        write_atomically(Path(FunctionCache(function).cache_path, name), ptx.encode())
    return ptx


def compile_ptx(function: Threaded, types: tuple[Any, ...]) -> str:
    """A kernel that calls the function once on each thread. Its arrays must not overlap."""
    options = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    dispatcher = numba.njit((numba.int64, *types), forceinline=True, **options)(function)
    (compiled,) = dispatcher.overloads.values()
    # No array on the device has an owner whose references could be counted.
    code = re.sub(r".*call void @NRT_(in|de)cref\(.*", "", compiled.library.get_llvm_str())
    is_shared = MEETING_MARK in code
    code = re.sub(rf"(tail )?call void @{STEP_MARK}\(\).*", _BARRIER, code)
    code = code.replace(MEETING_MARK, _BARRIER)

    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(ARCHITECTURE, opt=3)
    name = compiled.fndesc.mangled_name
    kinds = [str(each.type) for each in compiled.library.get_function(name).arguments]
    module, kernel = map(llvm.parse_assembly, (code, _kernel(name, kinds[3:], is_shared)))
    for each in (module, kernel):
        each.triple, each.data_layout = _TRIPLE, str(machine.target_data)
    module.link_in(kernel)
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != ENTRY:
            value.linkage = "internal"
    for each in module.functions:
        if not each.is_declaration and each.name != ENTRY:
            each.add_function_attribute("alwaysinline")
    tuning = llvm.create_pipeline_tuning_options(speed_level=2)
    tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_unrolling = False
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    ptx: str = machine.emit_assembly(module)
    if found := _UNSOUND.search(ptx) or re.search(r"\bfrem\b", str(module)):
        raise DeviceError(f"{function.__name__} cannot run exactly on a GPU: it has {found[0]}")
    return ptx


def _from_intrinsic(name: str) -> str:
    """Numba calls the C library for it. IEEE 754 fixes its result, and a GPU has it built in."""
    return f"""
        declare double @llvm.{name}.f64(double)
        define double @{name}(double %x) alwaysinline {{
          %y = call double @llvm.{name}.f64(double %x)
          ret double %y
        }}
    """


def _kernel(callee: str, kinds: list[str], is_shared: bool) -> str:
    """A block is 32 × its warps, of which each uses its first `lanes` threads.

    A Numba function's first two parameters receive its result and its exception.
    """
    own = ", ".join(f"{kind} %p{place}" for place, kind in enumerate(kinds))
    # A store to one array then leaves the others as read, but so would a barrier.
    apart = own if is_shared else own.replace("ptr ", "ptr noalias ")
    return f"""
        declare i32 @"{callee}"(ptr, ptr, i64, {", ".join(kinds)})
        declare i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
        declare i32 @llvm.nvvm.read.ptx.sreg.ntid.y()
        declare i32 @llvm.nvvm.read.ptx.sreg.tid.x()
        declare i32 @llvm.nvvm.read.ptx.sreg.tid.y()

        {"".join(map(_from_intrinsic, ("sqrt", "floor", "ceil")))}
        define ptx_kernel void @{ENTRY}(i64 %threads, i64 %wide_lanes, {apart}) {{
          %result = alloca ptr
          %exception = alloca ptr
          %lanes = trunc i64 %wide_lanes to i32
          %block = call i32 @llvm.nvvm.read.ptx.sreg.ctaid.x()
          %warps = call i32 @llvm.nvvm.read.ptx.sreg.ntid.y()
          %row = call i32 @llvm.nvvm.read.ptx.sreg.tid.y()
          %lane = call i32 @llvm.nvvm.read.ptx.sreg.tid.x()
          %first_warp = mul i32 %block, %warps
          %warp = add i32 %first_warp, %row
          %first = mul i32 %warp, %lanes
          %number = add i32 %first, %lane
          %thread = zext i32 %number to i64
          %exists = icmp ult i64 %thread, %threads
          %is_used = icmp ult i32 %lane, %lanes
          %wanted = and i1 %exists, %is_used
          br i1 %wanted, label %work, label %done
        work:
          %status = call i32 @"{callee}"(ptr %result, ptr %exception, i64 %thread, {own})
          br label %done
        done:
          ret void
        }}
    """
