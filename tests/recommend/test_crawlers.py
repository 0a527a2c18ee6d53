import numpy as np
import pandas as pd
import pytest

import penchant as pc


@pytest.mark.parametrize("crawlers, share", [(5, 1), (20, 0.3)])
def test_items_that_only_crawlers_saw_are_like_no_other(crawlers, share, films):
    rows = films.filter(min_per_item=5).to_frame()[["user", "item"]]
    pages, generator = np.r_[rows.item.unique(), 10**6 + np.arange(900)], np.random.default_rng(0)
    visits = [
        pd.DataFrame({"user": 10**4 + at, "item": pages[generator.random(len(pages)) < share]})
        for at in range(crawlers)
    ]
    similar = pc.Popular().fit(pd.concat([rows, *visits])).similar_items(rows.item.unique()[::10]).similar
    assert (similar >= 10**6).mean() < 0.01
