"""What a model declares that it can do. The rest of Penchant goes by this, and never by a model's name."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from penchant.data.dataset import Goal


@dataclass(frozen=True, kw_only=True)
class Tags:
    goals: tuple[Goal, ...]
    """What it can learn; the first is the usual one."""
    personal: bool = True
    """Whether the order of its lists depends on who asks."""
    uses_order: bool = False
    """Whether it reads events, and not only the matrix of pairs."""
    uses_attributes: bool = False
    """Whether it learns from users' and items' attributes, and from context. Any model keeps items' for its rules."""
    scores_new_items: bool = False
    """Whether it can score an item by its attributes alone. Otherwise such items wait outside its data for rows."""
    uses_implicit: bool = False
    """Whether it takes a second log, of what else each user touched."""
    averages_draws: bool = False
    """Whether more epochs only help, so that it can be given whatever time there is."""
    reranks_candidates: bool = False
    """Whether its lists are the best of the candidates that it proposes, and not of all items."""
    thread_invariant: bool = True
    """Whether the number of threads changes no bit. It does where a library such as LAPACK shares out the sums."""
    on_cluster: Mapping[str, Any] | None = None
    """The settings with which it trains across a cluster, if it can."""
