"""What the factor models share: their size, and their starting values."""

from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.runtime.jit import Floats, Ints, Longs, OutMatrix
from penchant.runtime.limits import require_memory
from penchant.runtime.simd import padded_zeros
from penchant.store.learned import Array, Sparse
from penchant.training.settings import setting

MOST_FACTORS = 4096


def factors_setting() -> Any:
    return setting(int, "The length of each user's and item's vector", least=1, most=MOST_FACTORS, search=(8, 256))


def require_room(data: Dataset, factors: int, tables: int = 1) -> None:
    """Each of `tables` has a row for every user and item, and is copied once as the fit ends."""
    rows = data.n_users + data.n_items
    require_memory(
        8 * tables * rows * factors, f"A model of {rows:,} vectors of {factors} factors", "Use fewer factors."
    )


def random_table(
    rows: int, factors: int, deviation: float, generator: np.random.Generator, spare: int = 0
) -> OutMatrix:
    """Uniform noise in the first `factors` columns, then at least `spare` columns of zeros."""
    table = padded_zeros(rows, factors + spare)
    generator.random(dtype=np.float32, out=table)
    table -= np.float32(0.5)
    table *= np.float32(deviation * np.sqrt(12))
    table[:, factors:] = 0
    return table


def shares_of(counts: Longs, places: Ints) -> Floats:
    """One over each count, at its place: how much of a penalty on a whole row falls to each rating."""
    shares = np.empty(len(counts), np.float32)
    shares[places] = 1 / np.maximum(counts, 1)
    return shares


def factor_arrays(factors: int) -> dict[str, Array | Sparse]:
    return {"user_factors": Array("user", factors), "item_factors": Array("item", factors)}
