"""Many bytes of text at a time: eight as one integer whose lowest byte is the first, or 64 as a bit each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from penchant.runtime.jit import Bytes, helper

STRETCH = 64
_WORD, _STRETCH = ir.IntType(64), ir.VectorType(ir.IntType(8), STRETCH)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _WORD.as_pointer())


def _load(_: Any, characters: Any, start: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1, typ=_WORD)

    return types.int64(characters, types.intp), emit


def _store(_: Any, characters: Any, start: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(characters, types.intp, types.int64), emit


def _compare(_: Any, characters: Any, start: Any, wanted: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_address(context, builder, signature, arguments), _STRETCH.as_pointer())
        first = builder.insert_element(_STRETCH(ir.Undefined), arguments[2], ir.IntType(32)(0))
        everywhere = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), STRETCH)([0] * STRETCH))
        equal = builder.icmp_unsigned("==", builder.load(address, align=1, typ=_STRETCH), everywhere)
        return builder.bitcast(equal, _WORD)

    return types.int64(characters, types.intp, types.uint8), emit


_eight_bytes, put_word, _equal_bytes = intrinsic(_load), intrinsic(_store), intrinsic(_compare)


@helper
def places_of(characters: Bytes, start: int, wanted: int) -> Any:
    """A bit for each of the next `STRETCH` bytes that is `wanted`."""
    if start + STRETCH <= len(characters):
        return _equal_bytes(characters, start, wanted)
    bits = np.int64(0)
    for at in range(len(characters) - start):
        bits |= np.int64(characters[start + at] == wanted) << at
    return bits


@helper
def word_at(characters: Bytes, start: int) -> Any:
    """With zeros for what lies past the end."""
    if start + 8 <= len(characters):
        return _eight_bytes(characters, start)
    word = np.int64(0)
    for at in range(len(characters) - start):
        word |= np.int64(characters[start + at]) << 8 * at
    return word
