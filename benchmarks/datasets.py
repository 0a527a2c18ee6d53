"""The data sets, each as a training frame and a test frame."""

import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
from pyarrow import parquet

import penchant as pc
from benchmarks.generated import generate, with_text_ids
from penchant.io.write import write_table

RATING_SETS = ("ML-1M", "ML-100K", "ML-small", "Jester", "FilmTrust")
RANKING_SETS = {"ML-1M": "ndcg@10", "Gowalla": "recall@20", "Last.fm": "ndcg@10"}
SHAPES = {
    "1,000": (1000, 50, 100),
    "10M": (10_000_000, 48_019, 17_770),
    "20M": (20_000_000, 138_000, 27_000),
    "100M": (100_000_000, 480_189, 17_770),
    "wide": (10_000_000, 1_000_000, 1_000_000),
}


class Split(NamedTuple):
    train: pd.DataFrame
    test: pd.DataFrame


class Datasets:
    """Ratings have the columns user, item and rating; clicks have user, item and perhaps count."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.ratings, self.clicks = cache(self._ratings), cache(self._clicks)

    def _ratings(self, name: str) -> Split:
        match name:
            case "ML-1M" | "Jester":
                rows = pd.read_parquet(self.folder / name.lower() / "ratings.parquet")
                fold = rows.pop("fold")
                return Split(rows[fold != 0], rows[fold == 0])
            case "ML-100K":
                return Split(*(self._frame(f"ml-100k/u1.{part}", "rating") for part in ("base", "test")))
            case "ML-small":
                return _random(self._frame("ml-latest-small/ratings.csv", "rating"))
            case "FilmTrust":
                rows = self._frame("filmtrust/ratings.txt", "rating")
                return _random(rows.drop_duplicates(["user", "item"], keep="last"))
        raise KeyError(name)

    def _clicks(self, name: str) -> Split:
        match name:
            case "ML-1M":
                rows = pd.read_parquet(self.folder / "ml-1m/ratings.parquet")
                return Split(*(rows.loc[keep, ["user", "item"]] for keep in (rows.fold >= 2, rows.fold < 2)))
            case "Gowalla":
                return Split(*(pd.read_parquet(self.folder / f"gowalla/{part}.parquet") for part in Split._fields))
            case "Last.fm":
                return _random(self._frame("lastfm-2k/user_artists.dat", "count"))
        raise KeyError(name)

    def generated(self, name: str, ending: str = "parquet") -> Path:
        """A file of one of `SHAPES`, which is made once and kept in the temporary folder."""
        path = Path(tempfile.gettempdir(), "penchant-benchmarks", f"{name}.{ending}".replace(" ", "-"))
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            if ending != "parquet":
                table = parquet.read_table(self.generated(name))
            elif name.endswith(" text"):
                table = with_text_ids(parquet.read_table(self.generated(name.removesuffix(" text"))))
            else:
                table = pa.Table.from_pandas(generate(*SHAPES[name], everyone=name == "wide"), preserve_index=False)
            write_table((pa.table(batch) for batch in table.to_batches(1 << 20)), path)
        return path

    def candidates(self) -> tuple[pd.DataFrame, Split]:
        """He et al.'s 100 candidates for each ML-1M user, one of them held out."""
        listed = pd.read_parquet(self.folder / "ml-1m/ncf_candidates.parquet")
        pairs, test = pd.concat(self.clicks("ML-1M")), listed.loc[listed.held_out, ["user", "item"]]
        train = pairs[~pd.MultiIndex.from_frame(pairs).isin(pd.MultiIndex.from_frame(test))]
        return listed[["user", "item"]], Split(train, test)

    def _frame(self, path: str, value: str) -> pd.DataFrame:
        return pc.read(self.folder / path, time=False).to_frame().rename(columns={"value": value})


def _random(rows: pd.DataFrame) -> Split:
    test = rows.sample(frac=0.2, random_state=0)
    return Split(rows.drop(test.index), test.sort_index())
