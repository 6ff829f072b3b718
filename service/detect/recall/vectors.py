"""A stretch's distances to 32 neighbouring stretches at once, as vectors."""

from typing import Any

from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic

from colonnade.kernels.cpu.lanes import LANES, Lanes
from colonnade.kernels.cpu.pointers import I64, Pointer, address
from colonnade.service.detect.recall.memory import LENGTH

_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_BYTES, _DISTANCES = ir.VectorType(_I8, LANES), ir.VectorType(_I16, LANES)
# The order in which AVX2's packing leaves them. To sort them would take a sixth longer.
_PACKED = [
    first + offset + 8 * eighth
    for first in (0, 4)
    for pair in ((0, 1), (2, 3))
    for offset in range(4)
    for eighth in pair
]


def _has_avx2(context: Any) -> bool:
    return "+avx2" in context.codegen().magic_tuple()[2].split(",")


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _read(builder: Any, pointer: Any, index: int, kind: Any) -> Any:
    source = builder.bitcast(address(builder, pointer, I64(index)), kind.as_pointer())
    return builder.load(source, align=1)


def _repeated(builder: Any, value: Any) -> Any:
    """32 bytes of copies."""
    count = 8 * LANES // value.type.width
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    copies = builder.shuffle_vector(first, first, ir.VectorType(_I32, count)(None))
    return builder.bitcast(copies, _BYTES)


def _portable(builder: Any, stretch: Any, codes: Any) -> Any:
    total = _DISTANCES(None)
    for index in range(LENGTH):
        pair = (
            _repeated(builder, _read(builder, stretch, index, _I8)),
            _read(builder, codes, index, _BYTES),
        )
        high, low = (_call(builder, f"llvm.{end}.v32i8", _BYTES, *pair) for end in ("umax", "umin"))
        total = builder.add(total, builder.zext(builder.sub(high, low), _DISTANCES))
    return total


def _with_avx2(builder: Any, stretch: Any, codes: Any) -> Any:
    """One `psadbw` compares half of the stretch with four others that begin 8 codes apart."""
    wide, words, shorts = ir.VectorType(I64, 4), ir.VectorType(_I32, 8), ir.VectorType(_I16, 16)
    halves = {half: _repeated(builder, _read(builder, stretch, half, I64)) for half in (0, 8)}

    def compare(offset: int, half: int) -> Any:
        others = _read(builder, codes, offset + half, _BYTES)
        return _call(builder, "llvm.x86.avx2.psad.bw", wide, halves[half], others)

    parts = [builder.add(compare(offset, 0), compare(offset, 8)) for offset in range(8)]
    while len(parts) > 2:
        parts = [builder.bitcast(part, words) for part in parts]
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [_call(builder, "llvm.x86.avx2.packusdw", shorts, *pair) for pair in pairs]
    return builder.shuffle_vector(*parts, ir.VectorType(_I32, LANES)(list(range(LANES))))


@intrinsic  # type: ignore[untyped-decorator]
def distances(_typing: Any, stretch: Any, codes: Any) -> Any:
    """To the stretches that begin at the first 32 `codes`, in the order of `places`."""

    def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return (_with_avx2 if _has_avx2(context) else _portable)(builder, *operands)

    return Lanes(16)(stretch, codes), generate


@intrinsic  # type: ignore[untyped-decorator]
def places(_typing: Any) -> Any:
    """Which of the 32 stretches each lane of `distances` stands for."""

    def generate(context: Any, *_: Any) -> Any:
        return ir.VectorType(_I32, LANES)(_PACKED if _has_avx2(context) else list(range(LANES)))

    return Lanes(32)(), generate


@intrinsic  # type: ignore[untyped-decorator]
def new_stretch(_typing: Any) -> Any:
    """Room on the stack for a stretch's codes."""

    def generate(_context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, _I8, size=LENGTH)

    return Pointer(8)(), generate
