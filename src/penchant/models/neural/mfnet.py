"""Matrix factorization as a network."""

from typing import Any

import numpy as np

from penchant.data.dataset import Dataset
from penchant.linalg.csr import CSR, one_hot
from penchant.models.factors.tables import factors_setting
from penchant.models.neural.layers import (
    MOST_PAIRS_TO_SEARCH,
    Activation,
    activation_setting,
    slope_of,
    usual_hidden,
)
from penchant.models.neural.network import Network, Wiring
from penchant.training.search import Search
from penchant.training.settings import setting


class MFNet(Network):
    """A network that is shown which item is meant, as a one-hot vector x, and gives every user's rating of it.

        r̂ = f(b_ui + unit (Pᵀ g(Q x + a) + b))
        minimise  Σ [((r_ui − r̂_ui) / unit)² + reg (|p_u|² + |q_i|²)]  over the ratings
                  + ridge (|P|² + |Q|²) + bias_ridge |b|²

    b_ui is a frozen baseline. With `activation="identity"`, `biases=False` and `reg` given, this is
    MF without biases, and has its gradients. An epoch is one step of L-BFGS on all the ratings.
    """

    name = "mfnet"

    factors: int = factors_setting()
    activation: Activation = activation_setting("tanh")
    biases: bool = setting(bool, "Whether there are biases; without them, b_ui, a and b are 0", default=True)
    reg: float = setting(float, "The penalty on factors, for each rating", least=0, search=(0.005, 0.3))
    ridge: float = setting(
        float, "The penalty on factors, for each user and item; 0 where reg is given", least=0, search=(0.1, 50)
    )
    bias_ridge: float = setting(float, "The penalty on each user's b", default=10.0, least=0)
    unit: float = setting(
        float,
        "What errors are divided by; by default the ratings' standard deviation, or 1 where reg is given",
        above=0,
    )

    def defaults(self, data: Dataset) -> dict[str, Any]:
        slope = slope_of(self.activation)
        return {
            "factors": usual_hidden(data.histories, 63),
            "reg": 0.03 * slope,
            "ridge": slope * min(0.5 * data.histories.size**0.25, 8.0) if self.reg is None else 0.0,
            "unit": data.spread if self.reg is None else 1.0,
            "init_sd": 0.05 / slope**0.5,
        }

    def search(self, data: Dataset) -> Search:
        return Search(("reg", "ridge"), step=1.4, most_pairs=MOST_PAIRS_TO_SEARCH)

    @property
    def _wiring(self) -> Wiring:
        return Wiring(
            "item", self.factors, self.activation, self.unit, self.biases, self.biases,
            self.ridge, self.reg, self.bias_ridge,
        )  # fmt: skip

    def _inputs(self, deviations: CSR) -> CSR:
        return one_hot(np.arange(len(deviations), dtype=np.int32), len(deviations))
