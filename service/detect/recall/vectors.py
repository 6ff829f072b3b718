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
# The order in which AVX2's packing leaves them. Only the winning block needs to know.
_PACKED = [
    first + offset + 8 * eighth
    for first in (0, 4)
    for pair in ((0, 1), (2, 3))
    for offset in range(4)
    for eighth in pair
]


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _read(builder: Any, pointer: Any, index: int, kind: Any) -> Any:
    source = builder.bitcast(address(builder, pointer, I64(index)), kind.as_pointer())
    return builder.load(source, align=1)


def _repeated(builder: Any, value: Any, kind: Any = _BYTES) -> Any:
    """A vector of bytes that is full of copies."""
    count = 8 * kind.count // value.type.width
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, _I32(0))
    copies = builder.shuffle_vector(first, first, ir.VectorType(_I32, count)(None))
    return builder.bitcast(copies, kind)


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


def _with_avx512(builder: Any, stretch: Any, codes: Any) -> Any:
    """One `vdbpsadbw` compares a quarter of the stretch with all 32 others.

    Each of its four parts serves 8 of them, from 12 codes that its last operand picks out of 16.
    """
    whole, total = ir.VectorType(_I8, 2 * LANES), _DISTANCES(None)
    words = _read(builder, codes, 0, ir.VectorType(I64, 8))
    for quarter in range(4):
        half, shift = divmod(quarter, 2)
        pairs = ir.VectorType(_I32, 8)([half + (word + 1) // 2 for word in range(8)])
        others = builder.bitcast(builder.shuffle_vector(words, words, pairs), whole)
        own = _repeated(builder, _read(builder, stretch, 4 * quarter, _I32), whole)
        picks = _I32(0b10_01_01_00 + shift * 0b01_01_01_01)
        part = _call(builder, "llvm.x86.avx512.dbpsadbw.512", _DISTANCES, own, others, picks)
        total = builder.add(total, part)
    return total


def _way_for(context: Any) -> Any:
    features = context.codegen().magic_tuple()[2].split(",")
    if "+avx512bw" in features:
        return _with_avx512
    return _with_avx2 if "+avx2" in features else _portable


@intrinsic  # type: ignore[untyped-decorator]
def distances(_typing: Any, stretch: Any, codes: Any) -> Any:
    """To the stretches that begin at the first 32 `codes`, in the order of `places`."""

    def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return _way_for(context)(builder, *operands)

    return Lanes(16)(stretch, codes), generate


@intrinsic  # type: ignore[untyped-decorator]
def places(_typing: Any) -> Any:
    """Which of the 32 stretches each lane of `distances` stands for."""

    def generate(context: Any, *_: Any) -> Any:
        is_packed = _way_for(context) is _with_avx2
        return ir.VectorType(_I32, LANES)(_PACKED if is_packed else list(range(LANES)))

    return Lanes(32)(), generate


@intrinsic  # type: ignore[untyped-decorator]
def new_stretch(_typing: Any) -> Any:
    """Room on the stack for a stretch's codes."""

    def generate(_context: Any, builder: Any, *_: Any) -> Any:
        return cgutils.alloca_once(builder, _I8, size=LENGTH)

    return Pointer(8)(), generate
