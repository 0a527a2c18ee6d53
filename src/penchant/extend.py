"""All that the author of a model imports. See docs/extending.md."""

from penchant.data.dataset import Dataset, Goal
from penchant.data.events import Events
from penchant.data.values import Scale, Strength
from penchant.linalg.csr import CSR
from penchant.linalg.dot_search import QueryVectors
from penchant.linalg.sparse_search import top_k_of_product
from penchant.model.base import Model
from penchant.model.iterative import IterativeModel
from penchant.model.likes import EitherGoal, FromLikes
from penchant.runtime.state import StateDict, Stateful
from penchant.scoring.dot import DotScorer, SameForAll
from penchant.scoring.item_weights import WeightScorer
from penchant.scoring.query import Query
from penchant.scoring.scorer import Scorer
from penchant.store.learned import Array, Arrays, Declared, Sparse
from penchant.store.snapshot import Snapshot
from penchant.training.change import Change
from penchant.training.loop import Loop, Stopping, Trainer
from penchant.training.search import Search
from penchant.training.settings import setting
from penchant.training.tags import Tags

__all__ = [
    "CSR", "Array", "Arrays", "Change", "Dataset", "Declared", "DotScorer", "EitherGoal", "Events", "FromLikes", "Goal",
    "IterativeModel", "Loop", "Model", "Query", "QueryVectors", "SameForAll", "Scale", "Scorer", "Search", "Snapshot",
    "Sparse", "StateDict", "Stateful", "Stopping", "Strength", "Tags", "Trainer", "WeightScorer", "setting",
    "top_k_of_product",
]  # fmt: skip
