"""How a model was trained. Its types are checked when it is read from a file."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, NamedTuple, NotRequired, TypedDict

from penchant.data.dataset import Goal
from penchant.store.choice import Choice


class Epoch(NamedTuple):
    stage: str
    epoch: int
    loss: float
    validation: float | None
    seconds: float


class UpdateReport(TypedDict):
    at: str
    rows: int
    skipped: int
    new_users: int
    new_items: int
    refitted: bool
    dropped: NotRequired[int]
    settings_chosen: NotRequired[bool]


def wall_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@dataclass(frozen=True)
class Metadata:
    goal: Goal
    params: dict[str, Any] = field(default_factory=dict)
    """The settings as they were given."""
    trained_at: str = ""
    curve: list[Epoch] = field(default_factory=list)
    chosen_on_rows: int = 0
    """How many rows there were when the settings that were left out were chosen."""
    unlearned_rows: int = 0
    """The rows that have come since the model last learned from all of them."""
    last_update: UpdateReport | None = None
    choice: Choice | None = None
    event_mark: tuple[str, int] | None = None
    """The id of the event store that it was updated from, and the last number that it took in."""
