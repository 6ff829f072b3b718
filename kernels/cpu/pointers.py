"""Bare pointers for Numba, which compile much faster than arrays and check nothing.

An item of any width reads as an int64, so arithmetic never mixes signed and unsigned types.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

I64 = ir.IntType(64)


class Pointer(types.Type):  # type: ignore[misc]
    """To unsigned integers."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        super().__init__(f"Pointer{bits}")


class _PointerModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, pointer: Pointer) -> None:
        super().__init__(manager, pointer, ir.IntType(pointer.bits).as_pointer())


register_model(Pointer)(_PointerModel)


def resize(builder: Any, value: Any, target: Any) -> Any:
    """Widen or cut an unsigned integer, or each of a vector of them."""
    old, new = (getattr(kind, "element", kind).width for kind in (value.type, target))
    if old == new:
        return value
    return builder.zext(value, target) if old < new else builder.trunc(value, target)


def address(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(pointer, [resize(builder, index, I64)], inbounds=True)


@type_callable(operator.getitem)  # type: ignore[untyped-decorator]
def _type_read(_typing: Any) -> Any:
    return lambda pointer, index: types.int64 if isinstance(pointer, Pointer) else None


@type_callable(operator.setitem)  # type: ignore[untyped-decorator]
def _type_write(_typing: Any) -> Any:
    return lambda pointer, index, value: types.void if isinstance(pointer, Pointer) else None


@lower_builtin(operator.getitem, Pointer, types.Integer)  # type: ignore[untyped-decorator]
def _read(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
    return resize(builder, builder.load(address(builder, *operands)), I64)


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Integer)  # type: ignore[untyped-decorator]
def _write(_context: Any, builder: Any, _signature: Any, operands: Any) -> None:
    pointer, index, value = operands
    builder.store(resize(builder, value, pointer.type.pointee), address(builder, pointer, index))


def _into(_typing: Any, array: Any, index: Any) -> Any:
    """A pointer to an item of a contiguous array, counted as if the array were flat."""

    def generate(context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        data = context.make_array(array)(context, builder, operands[0]).data
        return address(builder, data, operands[1])

    return Pointer(getattr(array.dtype, "bitwidth", 8))(array, index), generate  # Or a bool.


def _advance(_typing: Any, pointer: Any, size: Any, items: Any) -> Any:
    """A pointer so many bytes and then so many items further on."""

    def generate(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        start = builder.bitcast(operands[0], ir.IntType(8).as_pointer())
        moved = builder.bitcast(address(builder, start, operands[1]), operands[0].type)
        return address(builder, moved, operands[2])

    return pointer(pointer, types.int64, types.int64), generate


def _recast(_typing: Any, pointer: Any, like: Any) -> Any:
    """The same address, for items as wide as those of `like`."""

    def generate(_context: Any, builder: Any, _signature: Any, operands: Any) -> Any:
        return builder.bitcast(operands[0], operands[1].type)

    return like(pointer, like), generate


into, advance, recast = intrinsic(_into), intrinsic(_advance), intrinsic(_recast)
