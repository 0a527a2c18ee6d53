"""What requests may hold, their limits, and what answers look like. The OpenAPI description comes from here."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, StringConstraints

from penchant.data.values import LARGEST_VALUE

MOST_BODY_BYTES = 1 << 20
MOST_N = 1000
MOST_USERS = 1000
MOST_PLACES = 100_000  # users × n
MOST_PAIRS = 10_000
MOST_HISTORY = 1000
MOST_FILTER = 50_000
MOST_WITH_REASONS = 50
REASONS_SECONDS = 1.0  # of the processor's time, after which the rest of a list goes without
MOST_CHARACTERS = 1000
DEFAULT_N = 10


class Refusal(Exception):
    """A request that will not be answered, and the field at fault."""

    def __init__(self, field: str | None, message: str, status: int = 422) -> None:
        self.status, self.body = status, {"field": field, "error": f"{field}: {message}" if field else message}


Text = Annotated[str, StringConstraints(min_length=1, max_length=MOST_CHARACTERS)]


def _id(given: Any) -> int | str:
    """One message, where a union would give one for each of its members."""
    if type(given) is float and given.is_integer() and abs(given) < 2**53:
        return int(given)
    if type(given) is int or (type(given) is str and given.strip() and len(given) <= MOST_CHARACTERS):
        return given
    raise ValueError(f"an id is a whole number, or text of at most {MOST_CHARACTERS} characters that is not blank")


Id = Annotated[int | str, PlainValidator(_id, json_schema_input_type=int | Text)]
QueryId = Annotated[Text, AfterValidator(_id)]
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


class _Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Who(_Body):
    user: Id | None = None
    history: _History | None = Field(
        default=None, description="Items, latest last, or {item: value}; adds to a user's own"
    )
    attributes: Cells | None = Field(default=None, description="For FM: what is known of the person")
    context: Cells | None = Field(default=None, description="For FM: the circumstances")


class ListRequest(Who):
    users: Annotated[list[Id], Field(max_length=MOST_USERS)] | None = Field(default=None, description="A batch")
    n: Length = DEFAULT_N
    include_seen: bool | Literal["only"] = False
    allow: _Filter | None = None
    deny: _Filter | None = None
    reasons: int = Field(
        default=0, ge=0, le=10, description="How many items of the history to name for each one listed"
    )


class ExplainRequest(Who):
    item: Id


class Pair(_Body):
    user: Id
    item: Id


class PredictRequest(_Body):
    pairs: list[Pair] = Field(max_length=MOST_PAIRS)
    context: Cells | None = None
    interval: Share | None = Field(
        default=None, description="For Bayesian models: the share of ratings from low to high"
    )


class Item(BaseModel):
    item: int | str
    title: str | None = None


class Part(BaseModel):
    source: Literal["history", "order", "repeat", "trend", "base"]
    reason: str | None = Field(default=None, description="From Hybrid: such as `often follows` the item, or `trending`")
    item: int | str | None
    title: str | None = None
    value: float | None
    contribution: float


class Listed(Item):
    score: float
    fallback: bool = Field(default=False, description="Whether it is a popular item that only fills up the list")
    reasons: list[Part] | None = Field(
        default=None, description="Where asked for; null once the limit on work is reached"
    )


class Listing(BaseModel):
    items: list[Listed]
    fallback: bool


class UserListing(Listing):
    user: int | str


class Listings(BaseModel):
    lists: list[UserListing]


class Neighbor(BaseModel):
    user: int | str
    score: float
    fallback: bool


class Neighbors(BaseModel):
    users: list[Neighbor]
    fallback: bool


class Prediction(Item):
    user: int | str
    score: float
    low: float | None = None
    high: float | None = None
    fallback: bool


class Predictions(BaseModel):
    predictions: list[Prediction]


class Explanation(BaseModel):
    score: float
    method: str
    fallback: bool
    parts: list[Part]


class Found(BaseModel):
    items: list[Item]


class Touched(Item):
    value: float | None


class History(BaseModel):
    items: list[Touched]
    total: int
    known: bool


class Scale(BaseModel):
    kind: str
    low: float
    high: float
    like: float = Field(description="The value of an item that a history lists without one")


class Health(BaseModel):
    status: Literal["ok"]
    model: str
    goal: str
    users: int
    items: int
    rows: int
    trained_at: str
    updated_at: str | None
    loaded_at: str
    scale: Scale
    denied: int
    reveals_histories: bool
    problems: dict[str, str] = Field(description="Why the latest model or deny file is not the one in use")


class Problem(BaseModel):
    field: str | None
    error: str
