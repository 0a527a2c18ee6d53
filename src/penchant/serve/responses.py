"""What answers look like, for the OpenAPI description."""

from typing import Any, Literal

from pydantic import BaseModel, Field


class Corrected(BaseModel):
    stored: int


class Receipt(BaseModel):
    stored: int
    repeats: int = Field(description="Those whose id the store has had")
    dropped: int = Field(description="Those with the training data's code for no user, no item or no rating")


class Forgotten(BaseModel):
    erased_events: int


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
    rating: float | None = Field(default=None, description="Where asked for; on the scale of the ratings")
    fallback: bool = Field(default=False, description="Whether it is a popular item that only fills up the list")
    explored: bool = Field(default=False, description="Whether `explore` has put it in")
    columns: dict[str, Any] | None = Field(default=None, description="The attributes that were asked for")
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
    user: int | str | None
    score: float
    rating: float | None = None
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


class Described(Item):
    denied: bool = Field(description="Whether the deny file keeps it out of every list")
    rare: bool = Field(description="Whether it has fewer users than the server's `min_users`")


class Found(BaseModel):
    items: list[Described | None] = Field(description="Null for an `id` that the model lacks")


class Touched(Item):
    value: float | None


class Happened(Touched):
    time: str | float = Field(description="In UTC; a number where the model's times are not dates")
    live: bool = Field(description="Whether it is in the event store, and not yet in the model")


class Latest(BaseModel):
    events: list[Happened]
    total: int


class History(BaseModel):
    items: list[Touched]
    total: int
    known: bool


class Value(BaseModel):
    value: str
    count: int


class Column(BaseModel):
    column: str
    kind: Literal["category", "text", "number", "flag", "date"]
    ignored: bool = Field(description="Whether it is only for rules")
    filled: int = Field(description="How many items have a value")
    min: float | str | None = None
    max: float | str | None = None
    distinct: int | None = None
    values: list[Value] | None = Field(default=None, description="Of a category, the commonest")


class Columns(BaseModel):
    columns: list[Column]


class Embedding(BaseModel):
    vector: list[float] | None = Field(description="Null for an id that is not known")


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
    min_users: int
    reveals_histories: bool
    waiting_events: int | None = Field(description="With a store, the records that the model has not taken in")
    problems: dict[str, str] = Field(description="Why a new file is not in use, or the store or an update fails")


class Problem(BaseModel):
    field: str | None
    error: str
