"""A few numbers on the stack. Where their loops have a constant length, the compiler keeps them in registers."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

STACK_SIZE = 64


def _typing(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        numbers = cgutils.alloca_once(builder, ir.ArrayType(ir.FloatType(), STACK_SIZE))
        return builder.bitcast(numbers, ir.FloatType().as_pointer())

    return types.CPointer(types.float32)(), emit


stack_floats = intrinsic(_typing)
