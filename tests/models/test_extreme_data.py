"""Data at the edges of what a model's arithmetic can hold, or of what it can do in linear time."""

import numpy as np
import pandas as pd
import pytest
from conftest import all_scores

import penchant as pc
from penchant.models.factors import integrated


@pytest.mark.parametrize("unit", [1e-20, 1e-30])
@pytest.mark.parametrize("settings", [{}, {"goal": "ranking", "strength": "raw"}], ids=str)
def test_truncated_svd_is_the_same_in_any_unit(ratings, settings, unit):
    usual, minute = (pc.TruncatedSVD(**settings).fit(ratings.assign(rating=ratings.rating * by)) for by in (1, unit))
    np.testing.assert_allclose(all_scores(minute) / unit, all_scores(usual), atol=1e-3)


def test_integrated_is_linear_in_a_users_items(ratings, monkeypatch):
    """The search for neighbours takes a step for each pair of items in one of the histories that it is given."""
    steps, similarity = [], integrated.Similarity

    def counting(by_item, *arguments, **options):
        steps.append(np.square(by_item.column_counts()).sum())
        assert by_item.size == len(ratings) + count
        return similarity(by_item, *arguments, **options)

    monkeypatch.setattr(integrated, "Similarity", counting)
    for count in (2400, 9600):
        busy = pd.DataFrame({"user": 1, "item": np.arange(count), "rating": 1.0 + np.arange(count) % 5})
        pc.Integrated(epochs=1, factors=2, neighbors=5).fit(pd.concat([ratings, busy]))
    assert 2400**2 < steps[0] < steps[1] < 4 * steps[0]
