"""Give numba SIMD operations on a run, which is a row of floats kept in vector registers.

The kernels' inner loops are a few registers long. Left to vectorise them itself, the compiler spends more on overlap
checks and remainders than on the arithmetic. LLVM splits these vectors to fit whichever processor it compiles for.
Nothing here checks bounds: `at` counts elements from the start of a contiguous array.
numba's cache watches only the files that use this one, so touch those after editing it.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
from numba.core.cgutils import get_or_insert_function, pack_array, unpack_tuple
from numba.extending import intrinsic, models, register_model

_LANES = 16
_REGISTER = ir.VectorType(ir.FloatType(), _LANES)


def run_of(floats: int) -> tuple[int, ...]:
    """Return a run's length for `load` and `spread`, as a tuple, since numba compiles anew for each length of tuple."""
    return (0,) * (floats // _LANES)


@njit(inline="always")
def aligned_empty(floats: int) -> np.ndarray:
    """Return an array that starts on a cache line, since a register that straddles two takes twice as long to load."""
    spare = np.empty(floats + _LANES, np.float32)
    skip = -np.int64(spare.ctypes.data // 4) % _LANES
    return spare[skip : skip + floats]


class _Run(types.Type):
    def __init__(self, registers: int) -> None:
        self.registers = registers
        super().__init__(f"Run{registers}")


@register_model(_Run)
class _RunModel(models.PrimitiveModel):
    def __init__(self, manager: Any, run: _Run) -> None:
        super().__init__(manager, run, ir.ArrayType(_REGISTER, run.registers))


def _addresses(context: Any, builder: Any, count: int, array_type: Any, array: Any, at: Any) -> Iterable[Any]:
    data = context.make_array(array_type)(context, builder, array).data
    first = builder.bitcast(builder.gep(data, [at]), _REGISTER.as_pointer())
    return [builder.gep(first, [at.type(number)]) for number in range(count)]


def _for_each_register(operation: Callable[..., Any]) -> Callable[..., Any]:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = zip(*(unpack_tuple(builder, run) for run in arguments), strict=True)
        return pack_array(builder, [operation(builder, *registers) for registers in operands])

    return build


@intrinsic
def load(_: Any, array: Any, at: Any, length: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        addresses = _addresses(context, builder, len(length), array, *arguments[:2])
        return pack_array(builder, [builder.load(address, align=4, typ=_REGISTER) for address in addresses])

    return _Run(len(length))(array, types.intp, length), build


@intrinsic
def store(_: Any, array: Any, at: Any, run: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        addresses = _addresses(context, builder, run.registers, array, *arguments[:2])
        for register, address in zip(unpack_tuple(builder, arguments[2]), addresses, strict=True):
            builder.store(register, address, align=4)

    return types.none(array, types.intp, run), build


@intrinsic
def spread(_: Any, value: Any, length: Any) -> Any:
    """Broadcast a float32 to every lane. An int32 keeps its bits, for `where_greater` and `store` to carry."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], ir.FloatType())
        first = builder.insert_element(_REGISTER(None), bits, ir.IntType(32)(0))
        register = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), _LANES)(None))
        return pack_array(builder, [register] * len(length))

    return _Run(len(length))(value, length), build


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return a(a, a), _for_each_register(lambda builder, a, b: builder.fadd(a, b))


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""

    def operation(builder: Any, *operands: Any) -> Any:
        kind = ir.FunctionType(_REGISTER, [_REGISTER] * 3)
        return builder.call(get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{_LANES}f32"), operands)

    return a(a, a, a), _for_each_register(operation)


@intrinsic
def where_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then` in the lanes where a > b, and `otherwise` in the rest."""

    def operation(builder: Any, a: Any, b: Any, *choices: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", a, b), *choices)

    return a(a, a, a, a), _for_each_register(operation)
