"""From the events of a request to records, with the names, types and formats of the model's training data.

Each event is read on its own, so that none changes what another means.
"""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from math import log10
from typing import Any

import orjson

from penchant.data.column import Column, is_number
from penchant.data.event_weights import plain_type
from penchant.data.ids import Ids, Side, to_cells
from penchant.data.roles import has_role, plain_name
from penchant.data.times import LEAST_EPOCH, read_times
from penchant.data.values import LARGEST_VALUE
from penchant.errors import DataError
from penchant.serve.live.meaning import Meaning, spelled
from penchant.serve.live.store import EVENT, EventStore, Record
from penchant.serve.schemas import MOST_CHARACTERS, Refusal, checked_id

_ROLES = ("user", "item", "value", "time", "event")
_MOST_SECONDS_AHEAD = 300
_MOST_ODD_TIMES = 100  # Each takes the readers of files a few milliseconds.
_digits_of_date = re.compile(r"((?:19|20)\d{6})(\d{6})?").fullmatch
_number = re.compile(r"[+-]?\d{1,30}(?:\.\d*)?").fullmatch


class EventParser:
    def __init__(self, meaning: Meaning, store: EventStore) -> None:
        self._meaning, self._store, self._data = meaning, store, meaning.data
        self._options = self._data.reading.options
        context = [name for name in self._data.context_columns if not has_role(name, "time")]
        self._numeric = {name for name in context if is_number(self._data.events.context[name].distinct)}
        self._names: dict[str, Any] = {name: name for name in ("id", *_ROLES)} | {"type": "event"}
        self._names |= {plain_name(name): (name,) for name in context}
        self._names |= {plain_name(name): role for role, name in self._data.reading.columns.items()} | {"id": "id"}
        self._role, self._weight = lru_cache(1000)(self._role_of), lru_cache(1000)(meaning.weight)

    def records(self, events: list[dict[str, Any]]) -> list[Record]:
        """Without those that have a code for no user, no item or no rating, which training left out too."""
        now, records, odd_times = time.time(), [], dict[str, float]()
        for position, event in enumerate(events):
            try:
                if record := self._record(event, now, odd_times):
                    records.append(record)
            except ValueError as error:
                name = f"events[{position}]" + (f" (id {event['id']!r:.60})" if "id" in event else "")
                raise Refusal("events", f"{name}: {str(error).rstrip('.')}. Nothing was stored.") from None
        return records

    def _role_of(self, name: str) -> Any:
        if role := self._names.get(plain_name(name)) or next((one for one in _ROLES if has_role(name, one)), None):
            return role
        raise DataError(f"the field {name!r:.60} is unknown. The model reads {', '.join(self._names)}")

    def _record(self, event: dict[str, Any], now: float, odd_times: dict[str, float]) -> Record | None:
        fields = {self._role(name): cell for name, cell in event.items()}
        if len(fields) < len(event):
            raise DataError("two of its fields mean the same")
        user, item = self._id("user", fields.pop("user", None)), self._id("item", fields.pop("item", None))
        own_id, kind, value, when = (fields.pop(role, None) for role in ("id", "event", "value", "time"))
        value = None if value is None else _value(value)
        is_unrated = value is not None and (code := self._options.get("unrated")) is not False and value == code
        if user is None or item is None or is_unrated:
            return None
        kind = None if kind is None else plain_type(_text("type", kind))
        self._weight(kind, value)
        when = None if when is None else self._time(when, now, odd_times)
        digest = None if own_id is None else self._store.digest(str(_text("id", own_id)))
        return Record(EVENT, now, user, item, kind, value, when, self._context(fields) if fields else None, digest)

    def _id(self, side: Side, given: Any) -> str | None:
        known = self._data.ids(side)
        name = spelled(known, given := _text(side, given))
        if name[0] == "0" and _has_lost_zeros(known, name):
            raise DataError(f"the model has the {side} {name!r} without the zeros in front. Spell it as the model does")
        return None if name in (self._options.get(f"missing_{side}") or ()) else name  # type: ignore[call-overload]

    def _time(self, given: Any, now: float, odd_times: dict[str, float]) -> float:
        given = float(given) if type(given) is str and _number(given) else given
        if self._data.clock and not self._meaning.is_dated:
            if type(given) not in (int, float) or not abs(given) < LEAST_EPOCH:
                raise DataError(f"the model's times are plain numbers, up to {self._data.clock.now:g}, and not dates")
            return float(given)
        seconds = _seconds(given)
        if seconds is None:
            seconds = odd_times[given] = odd_times.get(given) or self._odd_time(given, len(odd_times))
        if seconds > now + _MOST_SECONDS_AHEAD:
            raise DataError(f"the time {given!r} is over five minutes ahead of the server's clock")
        return seconds

    def _odd_time(self, text: str, count: int) -> float:
        if count >= _MOST_ODD_TIMES:
            raise DataError(f"at most {_MOST_ODD_TIMES} times in a request may be in other forms than ISO 8601")
        with suppress(DataError):
            (found,) = read_times(Column("time", to_cells([text]), str), self._options.get("dayfirst"))
            if found.dtype.kind == "M" and found == found:
                return float(found.astype("datetime64[us]").astype("int64") / 1e6)
        raise DataError(f"the time {text!r:.60} is unclear. Write it as 2025-01-31T14:30:00Z")

    def _context(self, fields: dict[tuple[str], Any]) -> str:
        for (name,), cell in fields.items():
            if cell is not None:
                _value(cell) if name in self._numeric else type(cell) in (bool, float) or _text(name, cell)
        return orjson.dumps({name: cell for (name,), cell in fields.items()}).decode()


def _text(field: str, given: Any) -> int | str:
    if given is None:
        raise DataError(f"it has no {field}")
    try:
        return checked_id(given)
    except ValueError as error:
        raise DataError(f"its {field} is {given!r:.60}, but {str(error).replace('an id is', 'it must be')}") from None


def _has_lost_zeros(known: Ids, name: str) -> bool:
    return not known.is_text and name != "0" and name.isdigit() and known.find(name.lstrip("0") or "0") >= 0


def _value(given: Any) -> float:
    if (type(given) in (int, float, bool) or (type(given) is str and _number(given))) and (
        abs(value := float(given)) <= LARGEST_VALUE
    ):
        return value
    raise DataError(f"{given!r:.60} is not a number within ±{LARGEST_VALUE:g}")


def _seconds(given: Any) -> float | None:
    """Since 1970, from an epoch time in any unit, a date's digits or ISO 8601. None for other text."""
    if type(given) in (int, float):
        if found := _digits_of_date(f"{given:.0f}"):
            given = f"{found[1]}T{found[2] or '00'}"
        elif given >= LEAST_EPOCH:
            return given / 1000 ** min(3, int(log10(given / LEAST_EPOCH) // 3))
    if type(given) is not str or len(given) > MOST_CHARACTERS:
        raise DataError(f"the time {given!r:.60} is neither a date nor an epoch time")
    try:
        date = datetime.fromisoformat(given)
    except ValueError:
        return None
    return (date if date.tzinfo else date.replace(tzinfo=UTC)).timestamp()
