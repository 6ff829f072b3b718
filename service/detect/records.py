"""Fixed-size state with named parts, which compiled code reads and a snapshot stores flat."""

from collections.abc import Sequence
from functools import cache
from typing import Annotated, Any, ClassVar, cast, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from colonnade.kernels.cpu.lanes import emit_prefetch
from colonnade.kernels.cpu.layout import CACHE_LINE

Record = Any  # One element of an array made with `record`.
Vector = list[float]  # To a type checker. In a state it is `Annotated[Vector, LENGTH]`.
Single = Annotated[float, "f4"]  # Stored in four bytes, where seven digits are enough.

_SHORT_BYTES = 1024
_WORDS_AT_ONCE = 32
_SCALARS = {float: "f8", int: "i8", bool: "?"}

# At each attribute that it compiles, Numba words an error that spells out the whole record, and
# throws it away. That would be most of the detector's time to compile.
types.Record.__repr__ = cache(types.Record.__repr__)


class State:
    """Declares a record, whose `dtype` follows its annotations. All zeros is a new one.

    A part is a scalar, another State, `Annotated[list[PART], LENGTH]` or `Annotated[Any, DTYPE]`.
    Nothing is an instance of these classes: compiled code gets elements of arrays of `dtype`.
    """

    dtype: ClassVar[np.dtype[np.void]]

    def __init_subclass__(cls) -> None:
        parts = [(name, _dtype_of(kind)) for name, kind in cls.__annotations__.items()]
        cls.dtype = np.dtype(parts, align=True)


def _dtype_of(kind: Any) -> np.dtype[Any]:
    if get_origin(kind) is not Annotated:
        return np.dtype(_SCALARS[kind]) if kind in _SCALARS else np.dtype(kind.dtype)
    holder, detail = get_args(kind)
    if isinstance(detail, int):
        (part,) = get_args(holder)
        return np.dtype(("u1" if part is bool else _dtype_of(part), (detail,)))  # For Numba.
    return cast(np.dtype[Any], np.dtype(detail))


@cache
def _exponents(kind: np.dtype[Any]) -> NDArray[np.uint32]:
    """For each 4 bytes of a record, the bits that are a float's exponent."""
    if kind.subdtype:
        return np.resize(_exponents(kind.base), kind.itemsize // 4)
    masks = np.zeros(kind.itemsize // 4, np.uint32)
    if kind.kind == "f":
        masks[-1] = 0x7FF0_0000 if kind.itemsize == 8 else 0x7F80_0000
    for part, offset, *_ in (kind.fields or {}).values():
        masks[offset // 4 : offset // 4 + part.itemsize // 4] |= _exponents(part)
    return masks


@cache
def _not_finite(kind: np.dtype[Any]) -> NDArray[np.uint32]:
    """What `_exponents` leaves of an infinity or a NaN, and never of what is no float."""
    return _exponents(kind).clip(1)


def read_records(
    flat: NDArray[Any] | None, name: str, kind: np.dtype[np.void], count: int
) -> NDArray[np.void]:
    """Compiled code never indexes by stored state unchecked, so any finite numbers are safe."""
    if flat is None or flat.ndim != 1 or flat.nbytes != count * kind.itemsize:
        raise ValueError(f"{name} must be {count * kind.itemsize} bytes")
    words = flat.copy().view(np.uint32).reshape(count, kind.itemsize // 4)
    if count and (words & _exponents(kind) == _not_finite(kind)).any():
        raise ValueError(f"{name} holds a number that is not finite")
    return np.frombuffer(words.reshape(-1), kind)  # `view` would search the dtype for objects.


def record(*scalars: str, **parts: int | np.dtype[np.void]) -> np.dtype[np.void]:
    """A keyword is a vector of that length, or another record.

    Every number is float64, and all zeros is the state of a new stream.
    """
    layout: list[Any] = [(name, "f8") for name in scalars]
    for name, part in parts.items():
        layout.append((name, "f8", (part,)) if isinstance(part, int) else (name, part))
    return np.dtype(layout, align=True)


def emit_words(
    builder: Any, size: int, target: Any, source: Any, strides: tuple[int, int] = (1, 1)
) -> None:
    """Copies or zeroes whole words. A GPU would take memcpy and memset a byte at a time.

    It reads several before it writes any, or a GPU's thread would wait for each in turn.
    """
    word = ir.IntType(64)
    target = builder.bitcast(target, word.as_pointer())
    source = source and builder.bitcast(source, word.as_pointer())

    def place(side: int, index: Any) -> Any:
        return builder.gep((target, source)[side], [builder.mul(index, word(strides[side]))])

    def move(first: Any, count: int) -> None:
        indices = [builder.add(first, word(each)) for each in range(count)]
        values = [builder.load(place(1, index)) if source else word(0) for index in indices]
        for index, value in zip(indices, values, strict=True):
            builder.store(value, place(0, index))

    rounds, rest = divmod(size // 8, _WORDS_AT_ONCE)
    with cgutils.for_range(builder, word(rounds)) as loop:
        move(builder.mul(loop.index, word(_WORDS_AT_ONCE)), _WORDS_AT_ONCE)
    move(word(rounds * _WORDS_AT_ONCE), rest)


@intrinsic  # type: ignore[untyped-decorator]
def clear(typing: Any, kind: Any) -> Any:
    """In compiled code, `clear(part)` makes a record new again."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_words(builder, kind.size, arguments[0], None)

    return types.void(kind), generate


@intrinsic  # type: ignore[untyped-decorator]
def assign(typing: Any, target: Any, source: Any) -> Any:
    """In compiled code, `assign(target, source)` copies a record over another of its kind."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_words(builder, target.size, *arguments)

    return (types.void(target, source), generate) if target == source else None


def scalar_lines(
    kind: np.dtype[Any], start: int = 0, skipped: Sequence[str] = ()
) -> NDArray[np.int64]:
    """The cache lines that hold a record's scalars and short vectors, which most points read."""
    if kind.fields is None:
        size = kind.itemsize if kind.itemsize <= _SHORT_BYTES else 0
        return np.unique(np.arange(start, start + size) // CACHE_LINE * CACHE_LINE)
    kept = [place for name, place in kind.fields.items() if name not in skipped]
    parts = [scalar_lines(part, start + offset, skipped) for part, offset, *_ in kept]
    return np.unique(np.concatenate(parts))


@intrinsic  # type: ignore[untyped-decorator]
def prefetch(typing: Any, kind: Any, offset: Any) -> Any:
    """In compiled code for the host, `prefetch(part, offset)` asks for that byte's cache line."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        emit_prefetch(builder, builder.bitcast(arguments[0], cgutils.voidptr_t), arguments[1])

    return types.void(kind, types.int64), generate
