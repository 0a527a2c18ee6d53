"""A model as training sees it. `penchant.model.learner.Learner` explains each method."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.values import Scale
from penchant.store.learned import Arrays
from penchant.store.snapshot import Resolved, Snapshot
from penchant.training.change import Change
from penchant.training.loop import Loop, Stopping, Trainer
from penchant.training.settings import Setting
from penchant.training.tags import Tags
from penchant.training.validation import Validation

if TYPE_CHECKING:
    from penchant.training.search import Search


class Trainable(Resolved, Protocol):
    settings: ClassVar[dict[str, Setting]]
    tags: ClassVar[Tags]
    seed: int
    liked: float

    def __init__(self, **params: Any) -> None: ...

    def get_params(self) -> dict[str, Any]: ...

    def clone_with(self, **changes: Any) -> Self: ...

    def parts(self) -> Sequence[Trainable]: ...

    def goal_for(self, scale: Scale) -> Goal: ...

    def prepare(self, data: Dataset) -> Dataset: ...

    def check_data(self, data: Dataset) -> None: ...

    def defaults(self, data: Dataset) -> Mapping[str, Any]: ...

    def search(self, data: Dataset) -> Search | None: ...

    def stopping(self, data: Dataset) -> Stopping | None: ...

    def resolve(self, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float) -> Self: ...

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer: ...

    def train(self, data: Dataset, loop: Loop) -> Arrays: ...

    def catch_up(self, change: Change) -> Arrays | None: ...

    def remembers(self, snapshot: Snapshot) -> bool: ...
