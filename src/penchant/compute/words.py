"""Eight bytes of text at a time, as one integer whose lowest byte is the first."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from penchant.compute.jit import Bytes, helper

_WORD = ir.IntType(64)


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


_eight_bytes, put_word = intrinsic(_load), intrinsic(_store)


@helper
def word_at(characters: Bytes, start: int) -> Any:
    """With zeros for what lies past the end."""
    if start + 8 <= len(characters):
        return _eight_bytes(characters, start)
    word = np.int64(0)
    for at in range(len(characters) - start):
        word |= np.int64(characters[start + at]) << 8 * at
    return word
