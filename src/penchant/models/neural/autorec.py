"""An autoencoder of ratings."""

from functools import cached_property
from typing import Any

from penchant.compute.dot_search import Probes
from penchant.compute.jit import Ints
from penchant.compute.rows import Rows
from penchant.core.dot_scorer import DotScorer
from penchant.core.search import Search
from penchant.core.settings import setting
from penchant.core.state import Side, State
from penchant.core.training_set import TrainingSet
from penchant.models.neural.layers import (
    MOST_PAIRS_TO_SEARCH,
    Activation,
    Encoder,
    activated,
    activation_setting,
    by_setting,
    hidden_setting,
    usual_hidden,
)
from penchant.models.neural.network import Design, Network, NetworkScorer


class AutoRec(Network):
    """A network that reconstructs an item's ratings, or a user's, and so fills in the missing ones.

        x = (r − b_ui) / unit + presence  where there is a rating, and 0 elsewhere
        r̂ = f(b_ui + unit (W g(V x + a) + b))
        minimise  Σ ((r − r̂) / unit)² over the ratings  +  reg/2 (|V|² + |W|²) + bias_reg/2 |b|²

    b_ui is a frozen baseline. The paper's network is `baseline=False` with `reg` given. An epoch is
    one step of L-BFGS on all the ratings.

    Sedhain, Menon, Sanner and Xie 2015, "AutoRec: Autoencoders Meet Collaborative Filtering".
    """

    name = "autorec"

    by: Side = by_setting()
    hidden: int = hidden_setting()
    activation: Activation = activation_setting("sigmoid")
    reg: float = setting(float, "The penalty on weights", least=0, search=(5, 500))
    bias_reg: float = setting(float, "The penalty on the outputs' biases; 0 without the baseline", least=0)
    baseline: bool = setting(bool, "Without it, b_ui is 0", default=True)
    presence: float = setting(float, "What an input gains by being rated at all; 0 without the baseline")
    unit: float = setting(float, "By default the ratings' standard deviation; 1 where reg is given", above=0)

    def _defaults(self, data: TrainingSet) -> dict[str, Any]:
        return {
            "hidden": usual_hidden(data.histories.size, 200),
            "reg": 4.8 * data.histories.size**0.25,
            "bias_reg": 20.0 * self.baseline,
            "presence": (1.0 if self.by == "item" else 0.5) * self.baseline,
            "unit": data.spread if self.reg is None else 1.0,
            "init_sd": 0.01,
        }

    def _search(self, data: TrainingSet) -> Search:
        return Search(("reg",), most_pairs=MOST_PAIRS_TO_SEARCH)

    @property
    def _design(self) -> Design:
        return Design(
            self.by, self.hidden, self.activation, self.unit, self.baseline, True, self.reg / 2, 0.0, self.bias_reg / 2
        )

    def _inputs(self, deviations: Rows) -> Rows:
        return deviations.with_values(deviations.values / self.unit + self.presence)

    def _linear_scorer(self, state: State) -> DotScorer:
        return _ByUser(self, state) if self.by == "user" else super()._linear_scorer(state)


class _ByUser(NetworkScorer):
    """A visitor's ratings go through the network like anyone's."""

    def __init__(self, model: AutoRec, state: State) -> None:
        super().__init__(model._design, state)
        self._model, self._state = model, state

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder.kept(self._state, self._model.hidden)

    def visitors(self, histories: Rows, users: Ints) -> Probes:
        model, (deviations, offsets) = self._model, self._expected.centres.deviations(histories)
        codes = activated(self._encoder.sums(model._inputs(deviations)), model.activation, model.hidden)
        return Probes(codes[:, : model.hidden].copy(), offsets)
