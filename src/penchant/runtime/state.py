"""What changes while something trains, as a tree of arrays and plain values that a checkpoint can hold."""

from collections import deque
from typing import Any, ClassVar

import numpy as np

type StateDict = dict[str, Any]


class Stateful:
    """Either name the attributes that change in `state`, or override both methods."""

    state: ClassVar[tuple[str, ...]]

    def state_dict(self) -> StateDict:
        """Arrays, numbers, text and None, in dicts, lists and tuples. The arrays are not copies."""
        return {name: _saved(getattr(self, name)) for name in self.state}

    def load_state_dict(self, saved: StateDict) -> None:
        """Take up where an object that was made in the same way left off."""
        for name in self.state:
            current = getattr(self, name, None)
            if (restored := _restored(current, saved[name])) is not current:
                setattr(self, name, restored)


def _saved(value: Any) -> Any:
    match value:
        case Stateful():
            return value.state_dict()
        case np.random.Generator():
            return value.bit_generator.state
        case dict():
            return {key: _saved(part) for key, part in value.items()}
        case list() | deque():
            return [_saved(part) for part in value]
        case tuple():
            return tuple(map(_saved, value))
    return value


def _restored(current: Any, saved: Any) -> Any:
    """Arrays are filled in place where they can be, since a trainer may hold several views of one."""
    match current:
        case Stateful():
            current.load_state_dict(saved)
        case np.random.Generator():
            current.bit_generator.state = saved
        case np.ndarray() if _can_hold(current, saved):
            current[...] = saved
        case dict() if isinstance(saved, dict):
            return {key: _restored(current.get(key), part) for key, part in saved.items()}
        case list() | deque() | tuple() if isinstance(saved, list | tuple):
            parts = [_restored(current[at] if at < len(current) else None, part) for at, part in enumerate(saved)]
            if isinstance(current, deque):
                return deque(parts, current.maxlen)
            return getattr(current, "_make", type(current))(parts)
        case _:
            return saved
    return current


def _can_hold(array: np.ndarray, saved: Any) -> bool:
    alike = isinstance(saved, np.ndarray) and (array.shape, array.dtype) == (saved.shape, saved.dtype)
    return alike and array.flags.writeable
