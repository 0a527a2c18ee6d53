"""The half of a model that its author writes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np

from penchant.data.dataset import Dataset, Goal
from penchant.data.interactions import Interactions
from penchant.data.values import Scale
from penchant.model.registry import register
from penchant.runtime.pool import MAX_THREADS
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Arrays, Declared
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Loop, Stopping, Trainer
from penchant.training.search import Search, resolved
from penchant.training.settings import Configurable, setting
from penchant.training.tags import Tags
from penchant.training.validation import Validation


class Learner(Configurable, ABC):
    """A model has a name, tags and settings, and says what it learns, how, and how that gives scores.

    `arrays`, `train`, `scorer` and the methods after them are called on a copy whose settings are filled in.
    """

    name: ClassVar[str]
    """On the command line and in model files."""
    tags: ClassVar[Tags]

    liked: float = setting(float, "The least value that counts as a like; by default the middle of the scale")
    seed: int = setting(int, "The random seed; the same data and seed give the same model", default=0, least=0)
    threads: int = setting(int, "The number of threads; by default one for each core", least=1, most=MAX_THREADS)

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            register(cls)

    def goal_for(self, scale: Scale) -> Goal:
        return self.tags.goals[0]

    def rates(self, scale: Scale) -> bool:
        """Whether it will predict ratings on this scale, itself or by a `rating_member`."""
        return self.goal_for(scale) == "rating"

    def prepare(self, data: Dataset) -> Dataset:
        """The data as the model learns and stores it. Doing so twice must change nothing more."""
        return data

    def check_data(self, data: Dataset) -> None:
        """Raise `DataError` if what `fit` was given is of no use to the model."""
        return

    def is_feasible(self, rows: Interactions, seconds: float) -> bool:
        """Whether `auto` and `compare` should try it, if training it cannot be cut short after `seconds`."""
        return True

    def defaults(self, data: Dataset) -> Mapping[str, Any]:
        """Values for the settings that may be left out, worked out from `data`, which is a `Dataset`."""
        return {}

    def arrays(self) -> Declared:
        """The type and the axes of each array that `train` returns."""
        return {}

    @abstractmethod
    def train(self, data: Dataset, loop: Loop) -> Arrays:
        """Learn from `data`, and return the declared arrays by their names.

        `loop` shows the progress and keeps checkpoints. A model that trains in one step can ignore it.
        """

    @abstractmethod
    def scorer(self, snapshot: Snapshot) -> Scorer[Any]:
        """What scores for this `snapshot`. It is called after each fit, update and load."""

    def search(self, data: Dataset) -> Search | None:
        """The settings whose defaults are only a start for a short search on held-out rows."""
        return None

    def stopping(self, data: Dataset) -> Stopping | None:
        """For a model that trains in epochs, how their number is found."""
        return None

    def trainer(self, data: Dataset, generator: np.random.Generator) -> Trainer:
        """For a model that trains in epochs, a new run on `data`, with its random numbers from `generator`."""
        raise NotImplementedError(f"{type(self).__name__} does not train in epochs.")

    def inactive_params(self) -> set[str]:
        """The settings that have a range to search, but no effect in this form of the model."""
        return set()

    def resolve(self, data: Dataset, loop: Loop, validation: Validation | None, lr_divisor: float) -> Self:
        """A copy with every setting filled in."""
        return resolved(self, data, loop, validation, lr_divisor)

    def catch_up(self, change: Change) -> Arrays | None:
        """The arrays after the `change` of an update, or None to learn them again from all the data.

        A large model follows small changes in its users' histories with its items fixed, and is retrained only later.
        """
        reads_more = self.tags.uses_attributes or (self.tags.uses_order and change.before.learned.along("user"))
        before = change.before
        if before.learned.may_hide(before.n_users, before.n_items):
            return None
        return change.followed() if change.is_slight and not reads_more else None

    def remembers(self, snapshot: Snapshot) -> bool:
        """After `forget`, whether the arrays spell out something that only the forgotten had, so that it must refit."""
        return False

    def rating_member(self, snapshot: Snapshot) -> Snapshot | None:
        """For a ranking model that also keeps a model of ratings, that one's snapshot."""
        return None

    def parts(self) -> list[Learner]:
        """Itself, and any models that it is made of."""
        return [self]

    def portable_params(self) -> dict[str, Any]:
        """The settings as JSON, less those that belong to the machine."""
        return {name: value for name, value in self.get_params().items() if name != "threads"}

    @property
    def goal_is_open(self) -> bool:
        return len(self.tags.goals) > 1 and "goal" in self.settings and self.get_params()["goal"] is None

    def aimed_at(self, goal: Goal | None) -> Self:
        """An unfitted copy, with `goal` if it could have either."""
        return self.clone_with(goal=goal) if self.goal_is_open else self.clone_with()
