"""Which column is the user, the item, the value and the time."""

import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Literal

from penchant.data.values import Kind
from penchant.errors import DataError

Choice = str | int | Literal[False] | None
"""A column's name or position; False for none; None to find it by name."""

_ID = "(?:id|ids|no|nr|number|key|code|idx|index|uuid)?"
_RATINGS = "(?:user|movie|book|item|product|star|review)?(?:ratings?|stars?|score)|overall"
_COUNTS = (
    "(?:n|num|total)?(?:counts?|plays|clicks|views|listens|purchases|weight|quantity|qty)"
    "|(?:play|click|view|listen|purchase)counts?"
)
# Each role's names, strongest first: `user_id` wins over `session_id`, and `movieId` over `title`.
_NAMES = {
    "user": (
        f"user{_ID}|uid",
        f"(?:customer|cust|visitor|member|client|reviewer|account|person|listener|reader|viewer|player|shopper|buyer){_ID}|username",
        f"session{_ID}",
    ),
    "item": (
        f"item{_ID}|iid",
        f"(?:movie|film|product|track|song|book|article|video|game|joke|business|anime|recipe|content|stock){_ID}"
        "|sku|isbn|asin",
        f"(?:artist|album|venue|place|show|page){_ID}",
        "(?:item|movie|product|track|song|book|artist)?title|(?:item|movie|product|track|song|artist)name",
    ),
    "value": (f"{_RATINGS}|{_COUNTS}", "value"),
    "time": (
        "(?:unix|event)?(?:timestamp|datetime)(?:ms|utc)?|ts|unixreviewtime",
        "(?:event|order|invoice|purchase|rating|review)?date|(?:created|rated)(?:at|on)",
        "(?:event|unix|review)?time",
    ),
    "clock": ("(?:event|order|invoice|purchase|rating|review)?time(?:ofday)?|clock|hour",),
    "event": ("event(?:type|name)?|action|behaviou?r(?:type)?|interaction(?:type)?", "type"),
    "title": (
        "(?:item|movie|product|track|song|book)?title",
        "(?:item|movie|product|track|song)?name",
        "artistname|(?:prod|article|display|film|game|book)name",
        "(?:item|product|prod|article)?desc(?:ription)?",
    ),
    "label": (
        "labels?|target|y|feedback|relevan(?:ce|t)|preference|reward|response|outcome|vote|votedup|thumbs?(?:up)?"
        "|(?:is|was|has|did)?(?:click|clk|like|purchase|buy|bought|convert|conversion|watch|recommend|read)(?:e?d)?",
    ),
    "id": ("id",),
    "similar": ("similar",),
}
_ANY_NAME = re.compile("|".join(pattern for role in _NAMES for pattern in _NAMES[role] if role != "label"))
_FIELD_TYPE = re.compile(r":(?:token|float)(?:_seq)?$")  # as in RecBole's user_id:token
_REMARK = re.compile(r"\s*[(\[].*[)\]]$")


class NoSuchColumn(DataError):
    role: str


class NoColumnForRole(DataError):
    role: str


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", _FIELD_TYPE.sub("", unicodedata.normalize("NFC", name).casefold()))


def _stem(name: str, role: str = "") -> str:
    """Without a remark, as in "Rating (1-5)". "Time (min)" is a length of time, though."""
    return plain_name(name if role in ("time", "clock") else _REMARK.sub("", name))


def is_known_name(name: str) -> bool:
    return _ANY_NAME.fullmatch(_stem(name)) is not None


def has_role(name: str, role: str) -> bool:
    return any(re.fullmatch(pattern, _stem(name, role)) for pattern in _NAMES[role])


def kind_named(name: str) -> Kind | None:
    if re.fullmatch(_RATINGS, _stem(name)):
        return "ratings"
    return "counts" if re.fullmatch(_COUNTS, _stem(name)) else None


def assign(names: Sequence[str], named: bool, choices: Mapping[str, Choice], source: str) -> dict[str, int]:
    """The position of each role's column, where there is one.

    Without a header (`named` false), roles that are not chosen take the free columns in order.
    """
    found = {
        role: position(names, choice, role, source)
        for role, choice in choices.items()
        if choice is not None and choice is not False
    }
    if len(set(found.values())) < len(found):
        raise DataError(f"One column of {source} is given two roles among {', '.join(found)}. Name a column for each.")
    for role in (role for role, choice in choices.items() if choice is None):
        free = [at for at in range(len(names)) if at not in found.values()]
        candidates = best_named(names, free, role) if named else free[:1]
        if len(candidates) > 1 and role != "title":
            both = " and ".join(repr(names[at]) for at in candidates)
            raise DataError(f"Columns {both} of {source} could each be the {role}. Choose one with {role}=.")
        if candidates:
            found[role] = candidates[0]
    return {role: found[role] for role in choices if role in found}


def require(found: Mapping[str, int], roles: Sequence[str], names: Sequence[str], source: str) -> None:
    for role in roles:
        if role not in found:
            missing = NoColumnForRole(
                f"No {role} column was found in {source}, which has {listed(names)}. Name it with {role}=."
            )
            missing.role = role
            raise missing


def best_named(names: Sequence[str], free: Sequence[int], role: str) -> list[int]:
    for pattern in _NAMES[role]:
        if matching := [at for at in free if re.fullmatch(pattern, _stem(names[at], role))]:
            return matching
    return []


def position(names: Sequence[str], choice: str | int, role: str, source: str) -> int:
    if choice in names:
        return names.index(choice)
    alike = [at for at, name in enumerate(names) if plain_name(name) == plain_name(str(choice))]
    if len(alike) == 1:
        return alike[0]
    if str(choice).isdecimal() and int(choice) < len(names):
        return int(choice)
    missing = NoSuchColumn(f"There is no column {choice!r} for the {role} in {source}, which has {listed(names)}.")
    missing.role = role
    raise missing


def listed(names: Sequence[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (" and more" if len(names) > 20 else "")
