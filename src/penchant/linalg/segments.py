"""Arrays that are cut into segments by an `indptr`, as the rows of a CSR matrix are."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from penchant.runtime.jit import Doubles, Flags, Ints, Longs, OutDoubles, OutInts, OutLongs, helper, kernel
from penchant.runtime.pool import run, spans_by_cost

_ENTRIES_PER_TASK = 1 << 17
_RUN = 16  # entries that are sorted by insertion before runs are merged


def sort_segments(indptr: Longs, keys: OutDoubles, carried: OutInts) -> None:
    """A stable sort of each segment by its keys, in place."""

    def work(span: slice) -> None:
        edges = indptr[span.start : span.stop + 1]
        longest = np.diff(edges).max()
        _sort_segments(edges, keys, carried, np.empty(longest), np.empty(longest, np.int32))

    run(work, spans_by_cost(indptr, 1 + len(keys) // _ENTRIES_PER_TASK))


def insertion_points(indptr: Longs, keys: Doubles, segments: Ints, new_keys: Doubles) -> Longs:
    """For each new key, the position in its rising segment that follows all keys up to it."""
    points = np.empty(len(segments), np.int64)
    _insertion_points(indptr, keys, segments, new_keys, points)
    return points


def inserted(array: NDArray[Any], points: Longs, new: NDArray[Any]) -> NDArray[Any]:
    """`np.insert` for rising `points`, in one pass."""
    if array.itemsize % 4:
        return np.insert(array, points, new)
    result = np.empty(len(array) + len(new), array.dtype)
    words = (np.ascontiguousarray(part, array.dtype).view(np.int32) for part in (array, new, result))
    _insert(points, array.itemsize // 4, *words)
    return result


def deleted(array: NDArray[Any], places: Longs) -> NDArray[Any]:
    """`np.delete` for rising `places`, in one pass."""
    if array.itemsize % 4:
        return np.delete(array, places)
    result = np.empty(len(array) - len(places), array.dtype)
    _delete(places, array.itemsize // 4, np.ascontiguousarray(array).view(np.int32), result.view(np.int32))
    return result


def tails(indptr: Longs, may_start: Flags, wanted: Longs) -> Longs:
    """Where each segment's last `wanted` entries start, moved to an entry that `may_start` a tail.

    The tail grows to get there, or shrinks if it would otherwise be the whole segment.
    """
    firsts = np.empty(len(wanted), np.int64)
    _tails(indptr, may_start, wanted, firsts)
    return firsts


@kernel
def _sort_segments(
    indptr: Longs, keys: OutDoubles, carried: OutInts, spare: OutDoubles, spare_carried: OutInts
) -> None:
    for segment in range(len(indptr) - 1):
        own, others = keys[indptr[segment] : indptr[segment + 1]], carried[indptr[segment] : indptr[segment + 1]]
        for at in range(1, len(own)):
            key, other, place = own[at], others[at], at
            while place % _RUN and own[np.uint64(place - 1)] > key:
                own[np.uint64(place)], others[np.uint64(place)] = (
                    own[np.uint64(place - 1)],
                    others[np.uint64(place - 1)],
                )
                place -= 1
            own[place], others[place] = key, other
        width = _RUN
        while width < len(own):
            for first in range(0, len(own) - width, 2 * width):
                if own[first + width - 1] > own[first + width]:
                    stop = first + 2 * width
                    _merge(own[first:stop], others[first:stop], width, spare, spare_carried)
            width *= 2


@helper
def _merge(keys: OutDoubles, carried: OutInts, middle: int, spare: OutDoubles, spare_carried: OutInts) -> None:
    for at in range(middle):
        spare[at], spare_carried[at] = keys[at], carried[at]
    left, right = 0, middle
    while left < middle:
        ahead, place = np.uint64(min(right, len(keys) - 1)), np.uint64(left + right - middle)
        from_right = (right < len(keys)) & (keys[ahead] < spare[np.uint64(left)])
        keys[place] = keys[ahead] if from_right else spare[np.uint64(left)]
        carried[place] = carried[ahead] if from_right else spare_carried[np.uint64(left)]
        left, right = left + 1 - from_right, right + from_right


@kernel
def _insertion_points(indptr: Longs, keys: Doubles, segments: Ints, new_keys: Doubles, points: OutLongs) -> None:
    for at in range(len(points)):
        low, high = indptr[segments[at]], indptr[segments[at] + 1]
        while low < high:
            middle = (low + high) >> 1
            low, high = (middle + 1, high) if keys[middle] <= new_keys[at] else (low, middle)
        points[at] = low


@kernel
def _insert(points: Longs, width: int, old: Ints, new: Ints, result: OutInts) -> None:
    done = 0
    for at in range(len(points) + 1):
        stop = points[at] * width if at < len(points) else len(old)
        source, target = old[done:stop], result[done + at * width :]
        for word in range(len(source)):
            target[word] = source[word]
        for word in range(width if at < len(points) else 0):
            target[len(source) + word] = new[at * width + word]
        done = stop


@kernel
def _delete(places: Longs, width: int, old: Ints, result: OutInts) -> None:
    done = 0
    for at in range(len(places) + 1):
        stop = places[at] * width if at < len(places) else len(old)
        source, target = old[done:stop], result[done - at * width :]
        for word in range(len(source)):
            target[word] = source[word]
        done = stop + width


@kernel
def _tails(indptr: Longs, may_start: Flags, wanted: Longs, firsts: OutLongs) -> None:
    for segment in range(len(firsts)):
        start, stop = indptr[segment], indptr[segment + 1]
        first = max(stop - wanted[segment], start)
        while start < first < stop and not may_start[first]:
            first -= 1
        while first < stop and (first == start or not may_start[first]):
            first += 1
        firsts[segment] = first
