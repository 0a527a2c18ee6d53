"""What an event means to one model: what the same row would have meant in its training data."""

from functools import cached_property

import numpy as np

from penchant.data.dataset import Dataset
from penchant.data.event_weights import times_quantity
from penchant.data.ids import Ids, canonical
from penchant.data.times import LEAST_EPOCH
from penchant.errors import DataError


def spelled(known: Ids, name: object) -> str:
    """The one text for all the ways to write an id."""
    index = known.find(name) if known.is_text else -1
    if index < 0:
        return str(canonical(name))
    return known.listed(np.array([index]))[0]


class Meaning:
    def __init__(self, data: Dataset) -> None:
        self.data, self._options = data, data.reading.options
        roles = set(data.reading.columns)
        self._has_types = "event" in roles
        self._has_values = "value" in roles or not roles or data.scale.kind == "ratings"
        self.is_dated = bool(data.clock and data.clock.dated)

    def weight(self, event: str | None, value: float | None) -> tuple[float, bool]:
        """Its value in the model, and whether it keeps its item out of the user's lists."""
        if event is None:
            return self._plain(value), True
        if not self._has_types:
            raise DataError("the model was trained without types of event. Leave the type out, or train with event=")
        weights, seen = self._options.get("weights"), self._options.get("seen")
        if weights and event not in weights:
            raise DataError(f"{event!r:.60} is not among the types with a weight ({', '.join(weights)})")
        weight = np.array(weights[event] if weights else 1, np.float32)
        if value is not None:
            weight = times_quantity(weight, np.array(self._plain(value), np.float32))
        return float(weight), seen is None or event in seen

    def _plain(self, value: float | None) -> float:
        scale = self.data.scale
        if value is None:
            return scale.plain_like
        if value != 1 and not self._has_values:
            raise DataError("the model was trained without values, so each event counts 1. Leave the value out")
        if scale.kind == "ratings" and scale.outside(np.array(value, np.float32)):
            raise DataError(f"the value is {value:g}, but the model has ratings from {scale.low:g} to {scale.high:g}")
        return value

    def time(self, given: float | None, received: float) -> tuple[float, bool]:
        """When it happened on the model's clock, and whether the model may have had it from a log as well."""
        clock = self.data.clock
        if clock is None or clock.dated:
            return received if given is None else given, clock is not None
        return (clock.now, False) if given is None or given >= LEAST_EPOCH else (given, True)

    @cached_property
    def latest(self) -> float:
        """The model has no event after this."""
        return float(self.data.events.filled("times").max())
