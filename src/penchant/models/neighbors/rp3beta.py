"""A random walk from item to user to item."""

from penchant.extend import (
    CSR,
    Arrays,
    Dataset,
    Declared,
    FromLikes,
    Loop,
    Snapshot,
    Sparse,
    Tags,
    WeightScorer,
    setting,
    top_k_of_product,
)  # fmt: skip


class RP3beta(FromLikes):
    """Items that a short random walk from the user's likes reaches, with popular ones held back.

        W_ij = n_i^−alpha · Σ_u X_ui X_uj d_u^−user_exponent · n_j^−beta;  score = r_u W

    n is an item's number of likes and d a user's. Each item keeps its `neighbors` largest weights to other items.
    The paper has user_exponent = alpha.

    Paudel, Christoffel, Newell and Bernstein 2016, "Updatable, Accurate, Diverse, and Scalable Recommendations for
    Interactive Applications".
    """

    name = "rp3beta"
    tags = Tags(goals=("ranking",))

    alpha: float = setting(
        float, "How much less a popular item of the history counts", default=0.55, least=0, most=4, search=(0.2, 1.2)
    )
    beta: float = setting(
        float, "How far popular items are held back", default=0.35, least=0, most=4, search=(0.1, 0.8)
    )
    user_exponent: float = setting(
        float, "How much less a user with many likes counts", default=0.5, least=0, most=4, search=(0.1, 1.2)
    )
    neighbors: int = setting(int, "The most weights from one item", default=300, least=1, most=10**6, search=(50, 1000))

    def arrays(self) -> Declared:
        return {"weights": Sparse("item", "item")}

    def train(self, data: Dataset, loop: Loop) -> Arrays:
        likes = data.scale.strengths(data.histories, self.strength)
        per_user, per_item = likes.lengths().clip(1.0), likes.column_counts().clip(1.0)
        to_users = likes.transposed().scaled(rows=per_item**-self.alpha)
        to_items = likes.scaled(rows=per_user**-self.user_exponent, columns=per_item**-self.beta)
        return {"weights": two_step_weights(to_users, to_items, self.neighbors, loop)}

    def scorer(self, snapshot: Snapshot) -> WeightScorer:
        return WeightScorer(snapshot.dataset, snapshot.learned["weights"], self.strength)


def two_step_weights(to_users: CSR, to_items: CSR, k: int, loop: Loop) -> CSR:
    """Each item's `k` largest weights to other items in `to_users` × `to_items`."""
    diagonal = CSR.identity(len(to_users))

    def weights_from(items: slice) -> CSR:
        return top_k_of_product(to_users.part(items), to_items, k, exclude=diagonal.part(items))

    return loop.stack(len(to_users), weights_from)
