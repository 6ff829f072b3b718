"""Vectors of 32 unsigned integers for Numba, with the usual operators.

They compile to LLVM's portable vector instructions, so one source serves AVX-512, AVX2 and NEON.
A comparison gives a 32-bit mask, lane 0 lowest. The right operand takes the width of the left,
and a scalar is copied to every lane.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from colonnade.kernels.cpu.pointers import I64, address, resize

LANES = 32
_HALF = LANES // 2
_I1, _I32 = ir.IntType(1), ir.IntType(32)
_MASK, _PLACES = ir.VectorType(_I1, LANES), ir.VectorType(_I32, LANES)

Emit = Callable[..., Any]


class Lanes(types.Type):  # type: ignore[misc]
    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"Lanes{bits}")


def _vector(bits: int) -> Any:
    return ir.VectorType(ir.IntType(bits), LANES)


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, _vector(lanes.bits))


register_model(Lanes)(_LanesModel)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def _spread(builder: Any, value: Any, vector: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return resize(builder, value, vector)
    scalar = resize(builder, value, vector.element)
    first = builder.insert_element(vector(ir.Undefined), scalar, _I32(0))
    return builder.shuffle_vector(first, first, _PLACES(None))


def _named(name: str) -> Emit:
    """One of LLVM's functions that takes vectors of one type and gives another."""
    return lambda builder, first, *rest: _call(
        builder, f"llvm.{name}.v{LANES}i{first.type.element.width}", first.type, first, *rest
    )


def _binary(function: Any, emit: Emit, *, compares: bool = False) -> None:
    def result(left: Any, right: Any) -> Any:
        if not isinstance(left, Lanes):
            return None
        return types.int64 if compares else left

    def generate(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        left, right = operands
        value = emit(builder, left, _spread(builder, right, left.type))
        return builder.zext(builder.bitcast(value, _I32), I64) if compares else value

    type_callable(function)(lambda _typing: result)
    lower_builtin(function, Lanes, types.Any)(generate)


def _comparison(function: Any, sign: str) -> None:
    _binary(function, lambda builder, a, b: builder.icmp_unsigned(sign, a, b), compares=True)


def _primitive(result: Callable[..., Any], emit: Emit) -> Any:
    """A function of compiled code, from its result's type and the instructions that make it."""

    def function() -> None:
        raise TypeError("only compiled code can call this")

    type_callable(function)(lambda _typing: result)
    lower_builtin(function, types.VarArg(types.Any))(
        lambda _context, builder, _signature, operands: emit(builder, *operands)
    )
    return function


def _pairwise(name: str) -> Any:
    return _primitive(
        lambda left, right: left,
        lambda builder, left, right: _named(name)(
            builder, left, _spread(builder, right, left.type)
        ),
    )


def _conversion(bits: int) -> Any:
    return _primitive(
        lambda value: Lanes(bits), lambda builder, value: _spread(builder, value, _vector(bits))
    )


def _on_word(emit: Emit) -> Any:
    return _primitive(lambda word: types.int64, emit)


def _lanes_at(builder: Any, pointer: Any, index: Any, count: int = LANES) -> Any:
    vector = ir.VectorType(pointer.type.pointee, count)
    return builder.bitcast(address(builder, pointer, index), vector.as_pointer())


def _load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_lanes_at(builder, pointer, index), align=1)


def _store(builder: Any, pointer: Any, index: Any, value: Any) -> None:
    target = _lanes_at(builder, pointer, index)
    builder.store(_spread(builder, value, target.type.pointee), target, align=1)


def _load_half(builder: Any, pointer: Any) -> Any:
    """The upper lanes are zero."""
    half = builder.load(_lanes_at(builder, pointer, I64(0), _HALF), align=1)
    return builder.shuffle_vector(half, half.type(None), _PLACES(list(range(LANES))))


def _store_half(builder: Any, pointer: Any, value: Any) -> None:
    whole = _spread(builder, value, _vector(pointer.type.pointee.width))
    half = builder.shuffle_vector(whole, whole, ir.VectorType(_I32, _HALF)(list(range(_HALF))))
    builder.store(half, _lanes_at(builder, pointer, I64(0), _HALF), align=1)


def _where(builder: Any, mask: Any, chosen: Any, other: Any) -> Any:
    flags = builder.bitcast(resize(builder, mask, _I32), _MASK)
    return builder.select(flags, chosen, _spread(builder, other, chosen.type))


def _pick(builder: Any, misses: Any, chosen: Any) -> Any:
    """Zero wherever `misses` is not."""
    zeros = chosen.type(None)
    return builder.select(builder.icmp_unsigned("==", misses, zeros), chosen, zeros)


def _words_or(builder: Any, value: Any, other: Any) -> Any:
    """Each 32-bit word of `value`, or of `other` where that is zero, whatever a lane's width."""
    words = ir.VectorType(_I32, value.type.element.width)
    first, second = builder.bitcast(value, words), builder.bitcast(other, words)
    empty = builder.icmp_unsigned("==", first, words(None))
    return builder.bitcast(builder.select(empty, second, first), value.type)


def _twice(builder: Any, value: Any) -> Any:
    """The lower half, in both halves."""
    return builder.shuffle_vector(value, value, _PLACES([lane % _HALF for lane in range(LANES)]))


def _smallest(builder: Any, value: Any) -> Any:
    name = f"llvm.vector.reduce.umin.v{LANES}i{value.type.element.width}"
    return resize(builder, _call(builder, name, value.type.element, value), I64)


def _swap(distance: int) -> Any:
    partners = _PLACES([lane ^ distance for lane in range(LANES)])
    return _primitive(
        lambda value: value, lambda builder, value: builder.shuffle_vector(value, value, partners)
    )


def _eightfold(builder: Any, value: Any) -> Any:
    """The first four lanes, each repeated eight times."""
    return builder.shuffle_vector(value, value, _PLACES([lane // 8 for lane in range(LANES)]))


def _gather(builder: Any, words: Any, indices: Any) -> Any:
    # llvmlite cannot make LLVM's vector `gep`, so make a scalar one and amend it.
    addresses = builder.gep(words, [_I32(0)])
    addresses.indices, addresses.type = [indices], ir.VectorType(words.type, LANES)
    name = f"llvm.masked.gather.v{LANES}i32.v{LANES}p0"
    return _call(builder, name, _PLACES, addresses, _I32(4), _MASK([1] * LANES), _PLACES(None))


def emit_prefetch(builder: Any, pointer: Any, index: Any) -> None:
    target = builder.bitcast(address(builder, pointer, index), cgutils.voidptr_t)
    _call(builder, "llvm.prefetch.p0", ir.VoidType(), target, _I32(0), _I32(3), _I32(1))


def _extreme(sign: str) -> Any:
    return _primitive(
        lambda a, b: types.int64,
        lambda builder, a, b: builder.select(builder.icmp_signed(sign, a, b), a, b),
    )


for _name in ("add", "sub", "and_", "or_", "xor"):
    _binary(getattr(operator, _name), getattr(ir.IRBuilder, _name))
_binary(operator.lshift, ir.IRBuilder.shl)
_binary(operator.rshift, ir.IRBuilder.lshr)
_comparison(operator.eq, "==")
_comparison(operator.gt, ">")
_comparison(operator.ge, ">=")

u8, u16, u32 = _conversion(8), _conversion(16), _conversion(32)
numbers = _primitive(lambda: Lanes(32), lambda builder: _PLACES(list(range(LANES))))
load = _primitive(lambda pointer, index: Lanes(pointer.bits), _load)
store = _primitive(lambda pointer, index, value: types.void, _store)
load_half = _primitive(lambda pointer: Lanes(pointer.bits), _load_half)
store_half = _primitive(lambda pointer, value: types.void, _store_half)
gather = _primitive(lambda words, indices: Lanes(32), _gather)
prefetch = _primitive(lambda pointer, index: types.void, emit_prefetch)
where = _primitive(lambda mask, chosen, other: chosen, _where)
pick = _primitive(lambda misses, chosen: chosen, _pick)
words_or = _primitive(lambda value, other: value, _words_or)
twice = _primitive(lambda value: value, _twice)
add_saturating, subtract_saturating = _pairwise("uadd.sat"), _pairwise("usub.sat")
larger, smaller = _pairwise("umax"), _pairwise("umin")
smallest = _primitive(lambda value: types.int64, _smallest)
count_lane_bits = _primitive(lambda value: value, _named("ctpop"))
swap_ones, swap_twos, swap_fours = _swap(1), _swap(2), _swap(4)
eightfold = _primitive(lambda value: value, _eightfold)

# For int64s. Numba's own `min` and `max` are slow to compile.
least, most = _extreme("<"), _extreme(">")
count_bits = _on_word(ir.IRBuilder.ctpop)
lowest_bit = _on_word(lambda builder, word: builder.cttz(word, _I1(0)))


def _has(context: Any, feature: str) -> bool:
    return f"+{feature}" in context.codegen().magic_tuple()[2].split(",")


def _has_permute(context: Any, bits: int) -> bool:
    return bits == 16 and _has(context, "avx512bw")


def _can_permute(_typing: Any, pointer: Any) -> Any:
    """A constant: whether this processor has `permute` for what `pointer` points to."""

    def generate(context: Any, _builder: Any, _signature: Any, _operands: Any) -> Any:
        return _I1(_has_permute(context, pointer.bits))

    return types.boolean(pointer), generate


def _permute(_typing: Any, low: Any, high: Any, indices: Any) -> Any:
    """Look 16-bit indices up, modulo 64, in a table of two vectors. See `can_permute`."""

    def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        if not _has_permute(context, indices.bits):
            return _vector(16)(ir.Undefined)
        name = "llvm.x86.avx512.vpermi2var.hi.512"
        return _call(builder, name, _vector(16), operands[0], operands[2], operands[1])

    return Lanes(16)(low, high, indices), generate


def _can_look_up(_typing: Any) -> Any:
    """A constant: whether this processor has `look_up`."""
    return types.boolean(), lambda context, *_: _I1(_has(context, "avx2"))


def _look_up(_typing: Any, table: Any, indices: Any) -> Any:
    """Look byte indices up, modulo 16, in a table of 16 bytes held twice. See `can_look_up`."""

    def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        if not _has(context, "avx2"):
            return _vector(8)(ir.Undefined)
        places = builder.and_(operands[1], _vector(8)(15))
        return _call(builder, "llvm.x86.avx2.pshuf.b", _vector(8), operands[0], places)

    return Lanes(8)(table, indices), generate


can_permute, permute = intrinsic(_can_permute), intrinsic(_permute)
can_look_up, look_up = intrinsic(_can_look_up), intrinsic(_look_up)
