"""AutoRec, the RBM and CDAE written plainly in PyTorch, on dense batches.

Each takes the settings that Penchant resolved, so both sides train the same network with the same optimiser. Each is
a generator that trains for an epoch and then yields a function giving every user's score of every item.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

Epochs = Iterator[Callable[[], Tensor]]


def _baseline(ratings: Tensor, rated: Tensor) -> Tensor:
    mean = ratings.sum() / rated.sum()
    centres = mean + ((ratings - mean) * rated).sum(0) / (rated.sum(0) + 25)
    return centres + (((ratings - centres) * rated).sum(1) / (rated.sum(1) + 10))[:, None]


def _turned(matrix: Tensor, by: str) -> Tensor:
    return matrix.T.contiguous() if by == "item" else matrix


def _noise(deviation: float, *shape: int) -> Tensor:
    return torch.randn(shape) * deviation


@torch.no_grad()
def _update_averages(averages: list[Tensor], weights: list[Tensor], epoch: int, kept: float) -> None:
    for average, weight in zip(averages, weights, strict=True):
        average.lerp_(weight, 1 - min(kept, epoch / (epoch + 3)))


def autorec(ratings: Tensor, given: Any) -> Epochs:
    rated = (ratings != 0).float()
    ratings, rated, baseline = (_turned(matrix, given.by) for matrix in (ratings, rated, _baseline(ratings, rated)))
    targets = (ratings - baseline) / given.unit * rated
    inputs, (cases, units) = targets + given.presence * rated, ratings.shape
    network = [_noise(given.init_sd, units, given.hidden) for _ in range(2)]
    network += [torch.zeros(given.hidden), torch.zeros(units)]
    averages = [part.clone() for part in network]
    groups = [
        {"params": [part.requires_grad_()], "weight_decay": penalty / 2 * given.batch / cases}
        for part, penalty in zip(network, (given.reg, given.reg, 0, given.bias_reg), strict=True)
    ]
    optimizer = torch.optim.Adagrad(groups, given.lr, initial_accumulator_value=1, fused=True)

    def outputs(parts: list[Tensor], shown: Tensor) -> Tensor:
        encoder, decoder, hidden_biases, biases = parts
        return functional.linear((shown @ encoder + hidden_biases).sigmoid() - 0.5, decoder, biases)

    for epoch in count():
        for batch in torch.randperm(cases).split(given.batch):
            optimizer.zero_grad()
            found = outputs(network, inputs[batch]) * rated[batch]
            (functional.mse_loss(found, targets[batch], reduction="sum") / 2).backward()
            optimizer.step()
        _update_averages(averages, network, epoch, given.averaging)
        yield lambda: _turned(baseline + given.unit * outputs(averages, inputs), given.by)


def rbm(ratings: Tensor, given: Any) -> Epochs:
    """For whole stars from 1 up. The products are dense, and the softmax is taken over rated cells only."""
    rated = (ratings != 0).float()
    ratings, rated, baseline = (_turned(matrix, given.by) for matrix in (ratings, rated, _baseline(ratings, rated)))
    (cases, units), depth, cells = ratings.shape, given.levels, rated.bool()
    stars, observed, expected = torch.arange(1.0, depth + 1), ratings[cells], baseline[cells]
    tilts, slopes = baseline - observed.mean(), (stars - observed.mean()) / (observed - expected).square().mean()
    shares, priors = torch.bincount(observed.long() - 1) / len(observed), torch.zeros(depth)
    sample = tilts[cells][::50, None] * slopes
    for _ in range(20):
        priors += (shares / (priors + sample).softmax(1).mean(0)).log()

    weights, presence = _noise(given.init_sd, units * depth, given.hidden), torch.zeros(units, given.hidden)
    machine = [weights, presence, hidden_biases := torch.zeros(given.hidden), biases := torch.zeros(units * depth)]
    averages = [part.clone() for part in machine]
    optimizer = torch.optim.Adagrad(machine, given.lr, initial_accumulator_value=1, fused=True)
    at = cells.nonzero(as_tuple=True)
    level_decays = given.reg + given.ridge / 2 / torch.bincount(
        at[1] * depth + observed.long() - 1, minlength=units * depth
    ).clamp(min=1)
    presence_decays = given.reg + given.ridge / rated.sum(0).clamp(min=1)

    def one_hot(height: int, at: tuple[Tensor, ...], levels: Tensor) -> Tensor:
        return torch.zeros(height, units, depth).index_put_((*at, levels), torch.ones(())).flatten(1)

    def scores() -> Tensor:
        weights, presence, hidden_biases, biases = averages
        codes = (one_hot(cases, at, observed.long() - 1) @ weights + rated @ presence + hidden_biases).sigmoid() - 0.5
        logits = functional.linear(codes, weights, biases).view(cases, units, depth) + priors
        return _turned((logits + tilts[:, :, None] * slopes).softmax(2) @ stars, given.by)

    for epoch in count():
        for batch in torch.randperm(cases).split(given.batch):
            mask = rated[batch]
            here, resting = mask.nonzero(as_tuple=True), mask @ presence + hidden_biases
            visible = one_hot(len(batch), here, ratings[batch][here].long() - 1)
            chances = (visible @ weights + resting).sigmoid()
            logits = functional.linear(chances.bernoulli() - 0.5, weights, biases).view(-1, units, depth)[here]
            drawn = (logits + priors + tilts[batch][here][:, None] * slopes).softmax(1).multinomial(1)[:, 0]
            dreamt = one_hot(len(batch), here, drawn)
            dreamt_chances = (dreamt @ weights + resting).sigmoid()
            seen, imagined = visible.sum(0), dreamt.sum(0)
            decays = level_decays * (seen + imagined)
            weights.grad = dreamt.T @ (dreamt_chances - 0.5) - visible.T @ (chances - 0.5) + decays[:, None] * weights
            biases.grad = imagined - seen + decays * biases
            presence.grad = mask.T @ (dreamt_chances - chances) + (presence_decays * mask.sum(0))[:, None] * presence
            hidden_biases.grad = (dreamt_chances - chances).sum(0)
            optimizer.step()
        _update_averages(averages, machine, epoch, given.averaging)
        yield scores


def cdae(likes: Tensor, given: Any) -> Epochs:
    """Every score is computed anyway, so each other item is weighted by how often it would be drawn."""
    (users, items), counts = likes.shape, likes.sum(1, keepdim=True)
    inputs = given.gain * likes * counts**-given.alpha
    uses = likes + (1 - likes) * given.negatives * counts / (items - counts)
    odds = (likes.sum(0) + 0.5) * items / (given.negatives * likes.sum())
    network = [_noise(given.init_sd, items, given.hidden) for _ in range(2)]
    network += [torch.zeros(users, given.hidden), torch.zeros(given.hidden), odds.log()]
    averages = [part.clone() for part in network]
    network = [part.requires_grad_() for part in network]
    optimizer = torch.optim.Adagrad(network, given.lr, initial_accumulator_value=1, fused=True)

    def scores(parts: list[Tensor], shown: Tensor, batch: Tensor | slice) -> Tensor:
        encoder, decoder, own, hidden_biases, biases = parts
        return functional.linear((shown @ encoder + own[batch] + hidden_biases).sigmoid() - 0.5, decoder, biases)

    for epoch in count():
        for batch in torch.randperm(users).split(given.batch):
            optimizer.zero_grad()
            shown, weight = functional.dropout(inputs[batch], given.dropout), uses[batch]
            found = scores(network, shown, batch)
            functional.binary_cross_entropy_with_logits(found, likes[batch], weight, reduction="sum").backward()
            with torch.no_grad():
                encoder, decoder, own = network[:3]
                encoder.grad.addcmul_(shown.sign().sum(0)[:, None], encoder, value=given.reg)
                decoder.grad.addcmul_(weight.sum(0)[:, None], decoder, value=given.reg)
                own.grad[batch] += given.reg * own[batch]
            optimizer.step()
        _update_averages(averages, network, epoch, given.averaging)
        yield lambda: scores(averages, inputs, slice(None))
