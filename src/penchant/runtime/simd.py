"""Explicit SIMD for kernels: one register of float32 lanes, as a Numba type.

`+ - * /` work lane by lane. Loads and stores address `matrix[row, column : column + LANES]`, so
matrices are padded to whole lanes (see `padded_zeros`).
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import config, types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model
from numpy.typing import NDArray

from penchant.runtime.sharing import shared

_FEATURES = config.CPU_FEATURES if config.CPU_FEATURES is not None else binding.get_host_cpu_features().flatten()
LANES = 16 if "+avx512f" in _FEATURES else 8
LINE = 16  # floats in a cache line

_FLOAT, _INT = ir.FloatType(), ir.IntType(32)
_VECTOR = ir.VectorType(_FLOAT, LANES)

Lanes = Any


def padded_width(columns: int) -> int:
    return -(-columns // LINE) * LINE


def padded_zeros(rows: int, columns: int) -> NDArray[np.float32]:
    """A matrix of zeros whose rows start on cache lines and fill them."""
    width = padded_width(columns)
    memory = np.zeros(rows * width + LINE, np.float32)
    skip = -memory.ctypes.data // 4 % LINE
    return memory[skip : skip + rows * width].reshape(rows, width)


def padded(matrix: NDArray[np.floating]) -> NDArray[np.float32]:
    """`matrix` with whole lanes in each row; itself where it has them already."""
    if matrix.shape[1] % LINE == 0:
        return np.ascontiguousarray(matrix, np.float32)
    result = padded_zeros(*matrix.shape)
    result[:, : matrix.shape[1]] = matrix
    return result if matrix.flags.writeable else shared(result)


class _LanesType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(name=f"float32x{LANES}")


class _LanesModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, front_type: Any) -> None:
        super().__init__(manager, front_type, _VECTOR)


register_model(_LanesType)(_LanesModel)
_lanes = _LanesType()


def _instruction(typing: Callable[..., Any]) -> Callable[..., Any]:
    return intrinsic(typing)


def _call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any, checked: bool = True) -> Any:
    matrix = context.make_array(signature.args[0])(context, builder, arguments[0])
    row, column = arguments[1:3]
    height, width = cgutils.unpack_tuple(builder, matrix.shape)
    if checked and context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, row, height)
        for lane in (0, LANES - 1):
            cgutils.do_boundscheck(context, builder, builder.add(column, column.type(lane)), width)
    element = builder.gep(matrix.data, [builder.add(builder.mul(row, width), column)])
    return builder.bitcast(element, _VECTOR.as_pointer())


def _shuffle(builder: Any, left: Any, right: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(left, right, ir.Constant(ir.VectorType(_INT, len(picks)), picks))


def _sums(builder: Any, vectors: list[Any]) -> list[Any]:
    """Add up each vector. Halves are folded two vectors at a time, so no shuffle is half idle."""
    count, span = len(vectors), LANES  # Each vector holds runs of `span` partial sums.
    while span > 1:
        pairs = list(zip(vectors[::2], vectors[1::2], strict=False))
        total = vectors[0].type.count * (2 if pairs else 1)
        span //= 2
        low = [lane for lane in range(total) if lane // span % 2 == 0]
        high = [lane + span for lane in low]
        vectors = [
            builder.fadd(_shuffle(builder, left, right, low), _shuffle(builder, left, right, high))
            for left, right in pairs or [(vectors[0], vectors[0])]
        ]
    return [builder.extract_element(vectors[0], _INT(lane)) for lane in range(count)]


@_instruction
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=4, typ=_VECTOR)

    return _lanes(matrix, types.intp, types.intp), emit


@_instruction
def store(_: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=4)

    return (types.none(matrix, types.intp, types.intp, _lanes), emit) if matrix.mutable else None


@_instruction
def prefetch(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """Start fetching a cache line. Any address is harmless."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments, False), cgutils.voidptr_t)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, _INT(0), _INT(3), _INT(1))

    return types.none(matrix, types.intp, types.intp), emit


@_instruction
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), arguments[0], _INT(0))
        return _shuffle(builder, first, first, [0] * LANES)

    return _lanes(types.float32), emit


@_instruction
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend. Lanes and single floats round alike."""
    kind, suffix = (_lanes, f"v{LANES}f32") if addend == _lanes else (types.float32, "f32")

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.fmuladd.{suffix}", arguments[2].type, *arguments)

    return kind(kind, kind, kind), emit


@_instruction
def root(_: Any, value: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, f"llvm.sqrt.v{LANES}f32", _VECTOR, *arguments)

    return _lanes(_lanes), emit


@_instruction
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _sums(builder, list(arguments))[0]

    return types.float32(_lanes), emit


@_instruction
def totals(_: Any, first: Any, second: Any, third: Any, fourth: Any) -> Any:
    """Four `total`s for little more than the price of one."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return context.make_tuple(builder, signature.return_type, _sums(builder, list(arguments)))

    return types.UniTuple(types.float32, 4)(_lanes, _lanes, _lanes, _lanes), emit


@_instruction
def at_least(_: Any, value: Any, limit: Any) -> Any:
    """An integer with a bit set for each lane where value >= limit."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_lanes, _lanes), emit


@_instruction
def ones_at(_: Any, bits: Any) -> Any:
    """1 in each lane whose bit is set, and 0 in the others."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        marks = builder.bitcast(builder.trunc(arguments[0], ir.IntType(LANES)), ir.VectorType(ir.IntType(1), LANES))
        return builder.select(marks, _VECTOR([1.0] * LANES), _VECTOR([0.0] * LANES))

    return _lanes(types.int64), emit


@_instruction
def lowest_bit(_: Any, bits: Any) -> Any:
    """The position of the lowest bit that is set."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.false_bit)

    return types.int64(types.int64), emit


def _define(operation: Callable[[Any, Any], Any], opcode: str) -> None:
    @_instruction
    def apply(_: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, opcode)(*arguments)

        return _lanes(_lanes, _lanes), emit

    def choose(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if left == right == _lanes else None

    overload(operation, jit_options={"forceinline": True})(choose)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
