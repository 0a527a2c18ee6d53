"""What requests may hold, and their limits."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal, Self, TypedDict

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, StringConstraints, model_validator

from penchant.data.values import LARGEST_VALUE
from penchant.errors import DataError, SettingError

MOST_BODY_BYTES = 1 << 20
MOST_N = 1000
MOST_USERS = 1000
MOST_PLACES = 100_000  # users × n
MOST_PAIRS = 10_000
MOST_CORRECTIONS, MOST_MERGES = 1000, 100
MOST_HISTORY = 1000
MOST_FILTER = 50_000
MOST_WITH_REASONS = 50
REASONS_SECONDS = 1.0  # of the processor's time, after which the rest of a list goes without
MOST_CHARACTERS = 1000
MOST_RERANKED = 100  # both n and users
MOST_WITH_COLUMNS = 10_000  # users × n
MOST_RULES = 20  # columns in one rule, and values that each cost a pass over the catalogue
MOST_VALUES = 1000
MOST_EVENTS = 1000
MOST_CONTAINERS = MOST_PAIRS + 2000  # lists and objects in a body
MOST_KEYS = 1000  # of any one object
MOST_ENTRIES_LEFT_OUT = 200_000  # the length of a history × how many of its items are left out in turn to explain
DEFAULT_N = 10

MOST_CHEAP = 100
"""A request for more places, pairs or events than this waits behind the other costly ones."""
COSTLY_PATHS = ("/explain", "/audience")


class Refusal(Exception):
    """A request that will not be answered, and the field at fault."""

    def __init__(self, field: str | None, message: str, status: int = 422) -> None:
        self.status, self.body = status, {"field": field, "error": f"{field}: {message}" if field else message}


@contextmanager
def blaming(field: str) -> Iterator[None]:
    try:
        yield
    except (DataError, SettingError) as error:
        raise Refusal(field, str(error)) from None


Text = Annotated[str, StringConstraints(min_length=1, max_length=MOST_CHARACTERS)]


def checked_id(given: Any) -> int | str:
    """One message, where a union would give one for each of its members."""
    if type(given) is float and given.is_integer() and abs(given) < 2**53:
        return int(given)
    if type(given) is int or (
        type(given) is str and given.strip() and len(given) <= MOST_CHARACTERS and "\0" not in given
    ):
        return given
    raise ValueError(f"an id is a whole number, or text of at most {MOST_CHARACTERS} characters that is not blank")


Id = Annotated[int | str, PlainValidator(checked_id, json_schema_input_type=int | Text)]
QueryId = Annotated[Text, AfterValidator(checked_id)]
Length = Annotated[int, Field(ge=1, le=MOST_N)]
Share = Annotated[float, Field(gt=0, le=0.999999)]
_Number = Annotated[float, Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)]
_History = (
    Annotated[list[Id], Field(max_length=MOST_HISTORY)]
    | Annotated[dict[Text, _Number | None], Field(max_length=MOST_HISTORY)]
)
_Filter = Annotated[list[Id], Field(max_length=MOST_FILTER)]
_Cell = Annotated[str, StringConstraints(max_length=MOST_CHARACTERS)] | bool | int | float
Cells = Annotated[dict[Text, _Cell | Annotated[list[_Cell], Field(max_length=100)] | None], Field(max_length=1000)]


def _fail_fast(schema: Any) -> None:
    """Otherwise a body of a hundred thousand mistakes gets as many messages, for each member of a union."""
    if isinstance(schema, dict) and schema.get("type") in ("list", "dict"):
        schema["fail_fast"] = True
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list | tuple) else ():
        _fail_fast(part)


def _check_keys(given: dict[str, Any], depth: int = 3) -> None:
    if len(given) > MOST_KEYS:
        raise ValueError(f"an object has at most {MOST_KEYS:,} keys")
    for name, part in given.items() if depth else ():
        if type(part) is dict:
            try:
                _check_keys(part, depth - 1)
            except ValueError as error:
                raise Refusal(name[:MOST_CHARACTERS], f"{error}.") if depth == 3 else error from None


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    @property
    def is_costly(self) -> bool:
        return False

    @model_validator(mode="before")
    @classmethod
    def _has_few_keys(cls, given: Any) -> Any:
        if type(given) is dict:
            _check_keys(given)
        return given

    @classmethod
    def __get_pydantic_core_schema__(cls, source: Any, handler: Any) -> Any:
        _fail_fast(schema := handler(source))
        return schema


class Who(Body):
    user: Id | None = None
    history: _History | None = Field(
        default=None, description="Items, latest last, or {item: value}; adds to a user's own"
    )
    attributes: Cells | None = Field(default=None, description="For FM: what is known of the person")
    context: Cells | None = Field(default=None, description="For FM: the circumstances")


_Values = _Cell | Annotated[list[_Cell | None], Field(max_length=MOST_VALUES, fail_fast=True)] | None
_Bound = Annotated[str, StringConstraints(max_length=MOST_CHARACTERS)] | int | float
_Boost = Annotated[float, Field(gt=0)]
_Portion = Annotated[float, Field(ge=0, le=1)]
_Condition = TypedDict(
    "_Condition",
    {
        "min": _Bound, "max": _Bound, "above": _Bound, "below": _Bound, "in": _Values, "not": _Values,
        "all": Annotated[list[_Cell], Field(max_length=MOST_RULES)],
    },
    total=False,
)  # fmt: skip


def _few_by_value(boost: dict[str, Any]) -> dict[str, Any]:
    if sum(len(one) for one in boost.values() if isinstance(one, dict)) > 5 * MOST_RULES:
        raise ValueError(f"at most {5 * MOST_RULES} values of attributes")
    return boost


class ByAttributes(Body):
    n: Length = DEFAULT_N
    where: Annotated[dict[Text, _Condition | _Values], Field(max_length=MOST_RULES)] | None = Field(
        default=None, description="Conditions on the items' attributes, whose names and values /columns gives"
    )
    max_per: Annotated[dict[Text, Length], Field(max_length=MOST_RULES)] | None = Field(
        default=None, description="The most items with one value of a column"
    )
    columns: Annotated[list[Text], Field(max_length=MOST_VALUES)] | bool | None = Field(
        default=None, description="The attributes to give with each item; true for all"
    )

    @property
    def is_costly(self) -> bool:
        return self.n > MOST_CHEAP


class SimilarRequest(ByAttributes):
    item: Id
    min_users: Annotated[int, Field(ge=0, le=1 << 31)] | None = None


class ListRequest(ByAttributes, Who):
    users: Annotated[list[Id], Field(max_length=MOST_USERS)] | None = Field(default=None, description="A batch")
    include_seen: bool | Literal["only"] = False
    allow: _Filter | None = None
    deny: _Filter | None = None
    boost: (
        Annotated[dict[Text, _Boost | dict[Text, _Boost]], Field(max_length=MOST_VALUES), AfterValidator(_few_by_value)]
        | None
    ) = Field(default=None, description="What to divide places by: {item: factor} or {column: {value: factor}}")
    diversity: _Portion | None = None
    explore: _Portion | None = Field(default=None, description="The share of places that go to items drawn by lot")
    seed: Annotated[int, Field(ge=0)] | None = Field(default=None, description="Another one draws other items")
    rating: bool = Field(default=False, description="Whether to give each item's predicted rating")
    reasons: int = Field(
        default=0, ge=0, le=10, description="How many items of the history to name for each one listed"
    )

    @property
    def is_costly(self) -> bool:
        return bool(self.reasons) or len(self.users or [0]) * max(self.n, DEFAULT_N) > MOST_CHEAP


class ExplainRequest(Who):
    item: Id

    @property
    def is_costly(self) -> bool:
        return True


class Pair(Body):
    user: Id
    item: Id


class AskedPair(Body):
    user: Id | None = Field(default=None, description="Left out for a visitor, who is known by the history")
    item: Id


class PredictRequest(Body):
    pairs: list[AskedPair] = Field(max_length=MOST_PAIRS)
    history: _History | None = Field(default=None, description="As for a list; adds to each user's own")
    rating: bool = Field(default=False, description="Whether to give the predicted rating beside the score")
    context: Cells | None = None
    interval: Share | None = Field(
        default=None, description="For Bayesian models: the share of ratings from low to high"
    )

    @property
    def is_costly(self) -> bool:
        return len(self.pairs) > MOST_CHEAP

    @model_validator(mode="after")
    def _has_someone(self) -> Self:
        users = {pair.user for pair in self.pairs}
        if self.history is None and None in users:
            raise Refusal("pairs", "give a user in each, or a history.")
        if self.history is not None and len(users) > 1:
            raise Refusal("history", "is for one person, and the pairs have several.")
        return self


class EventsRequest(Body):
    events: list[dict[str, Any]] = Field(
        max_length=MOST_EVENTS,
        description="Each has a user and an item, and may have an id, a value, an event type and a time",
        examples=[[{"id": "order-17/1", "user": "ann", "item": "tea"}]],
    )

    @property
    def is_costly(self) -> bool:
        return len(self.events) > MOST_CHEAP


class ForgetRequest(Body):
    users: list[Id] = Field(min_length=1, max_length=MOST_USERS)


class Merge(Body):
    old: Id
    new: Id


class CorrectionsRequest(Body):
    merge_items: list[Merge] = Field(default=[], max_length=MOST_MERGES)
    remove_items: list[Id] = Field(default=[], max_length=MOST_CORRECTIONS)
    remove: list[Pair] = Field(default=[], max_length=MOST_CORRECTIONS, description="Pairs whose events are to go")
    dismiss: list[Pair] = Field(
        default=[], max_length=MOST_CORRECTIONS, description="Pairs that are never to be listed"
    )
