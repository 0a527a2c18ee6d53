"""`Hybrid` beside SASRec (Kang and McAuley 2018) in PyTorch, trained with a softmax over all items."""

import time
from collections.abc import Iterator

import numpy as np
import pandas as pd

import penchant as pc
from benchmarks.datasets import Datasets
from benchmarks.harness import THREADS, Row, duration, race

_WIDTH, _BLOCKS, _HEADS, _DROPOUT, _LENGTH, _BATCH, _LR = 64, 2, 2, 0.5, 50, 256, 3e-3
_MINUTES = (0.5, 1, 2, 4)


def _network(n_items: int):
    import torch
    from torch import nn

    class SASRec(nn.Module):
        """Item 0 pads sequences on the right, where the causal mask hides it."""

        def __init__(self) -> None:
            super().__init__()
            self.items, self.places = nn.Embedding(n_items + 1, _WIDTH), nn.Embedding(_LENGTH, _WIDTH)
            for table in (self.items, self.places):
                nn.init.normal_(table.weight, std=0.02)
            block = nn.TransformerEncoderLayer(_WIDTH, _HEADS, 4 * _WIDTH, _DROPOUT, "gelu", batch_first=True)
            self.blocks = nn.TransformerEncoder(block, _BLOCKS, enable_nested_tensor=False)
            self.entry = nn.Sequential(nn.LayerNorm(_WIDTH), nn.Dropout(_DROPOUT))

        def forward(self, sequences: torch.Tensor) -> torch.Tensor:
            length = sequences.shape[1]
            mask = nn.Transformer.generate_square_subsequent_mask(length)
            return self.blocks(self.entry(self.items(sequences) + self.places.weight[:length]), mask, is_causal=True)

    return SASRec()


def _epochs(train: pd.DataFrame) -> Iterator[tuple[float, pd.DataFrame]]:
    """After each epoch: the seconds of training so far, and every user's ten best new items."""
    import torch
    from torch.nn.utils.rnn import pad_sequence

    torch.set_num_threads(THREADS)
    generator, (codes, items) = torch.manual_seed(0), pd.factorize(train.item)
    own = pd.Series(codes + 1).groupby(train.user.to_numpy()).agg(list)
    users, sequences = own.index, [torch.tensor(listed) for listed in own]
    lengths, network = torch.tensor([len(own) for own in sequences]), _network(len(items))
    optimiser, seconds = torch.optim.Adam(network.parameters(), _LR), 0.0
    while True:
        started = time.perf_counter()
        network.train()
        # Sequences of like length share a batch, so that little time goes into padding.
        batches = (lengths * (1 + torch.rand(len(lengths), generator=generator))).argsort().split(_BATCH)
        for at in torch.randperm(len(batches), generator=generator):
            padded = pad_sequence([sequences[user][-_LENGTH - 1 :] for user in batches[at]], batch_first=True)
            real = padded[:, 1:] > 0
            scores = network(padded[:, :-1])[real] @ network.items.weight.T
            optimiser.zero_grad()
            torch.nn.functional.cross_entropy(scores, padded[:, 1:][real]).backward()
            optimiser.step()
        seconds += time.perf_counter() - started
        network.eval()
        best = np.empty((len(users), 10), np.int64)
        with torch.no_grad():
            for batch in lengths.argsort().split(4 * _BATCH):
                states = network(pad_sequence([sequences[user][-_LENGTH:] for user in batch], batch_first=True))
                scores = (
                    states[torch.arange(len(batch)), lengths[batch].clamp(max=_LENGTH) - 1] @ network.items.weight.T
                )
                scores.scatter_(1, pad_sequence([sequences[user] for user in batch], batch_first=True), -torch.inf)
                best[batch.numpy()] = scores[:, 1:].topk(10).indices.numpy()
        ranks = np.tile(np.arange(10), len(users))
        yield seconds, pd.DataFrame({"user": np.repeat(users, 10), "item": items[best.ravel()], "rank": ranks})


def sasrec(data: Datasets) -> Iterator[Row]:
    """SASRec's figure is its best on the test rows so far, and the time to make its lists is left out."""
    rows = pd.read_parquet(next((data.folder / "amazon-toys").glob("*.parquet")), columns=["user", "item", "time"])
    rows = rows.sort_values("time", kind="stable")
    is_last = ~rows.user.duplicated(keep="last")
    train, test = rows[~is_last], rows[is_last]
    loaded = pc.read(train)
    ours = race({"": lambda: pc.Hybrid(horizon="next").fit(loaded)})[""]

    def row(name: str, seconds: float, score: float) -> Row:
        cells = {"Training": duration(seconds), "Times Hybrid's": f"{seconds / ours.seconds:.0f}"}
        return {"Toys, next item": name} | cells | {"nDCG@10": f"{score:.4f}"}

    yield row('`Hybrid(horizon="next")`', ours.seconds, pc.evaluate(ours.result, test, "ndcg@10")["ndcg@10"])
    best, marks = 0.0, [60 * minutes for minutes in _MINUTES]
    for epoch, (seconds, lists) in enumerate(_epochs(train), 1):
        best = max(best, pc.evaluate(lists, test, "ndcg@10", train=loaded)["ndcg@10"])
        if seconds >= marks[0]:
            yield row(f"SASRec, {epoch} epochs", seconds, best)
            if not (marks := [mark for mark in marks if mark > seconds]):
                return
