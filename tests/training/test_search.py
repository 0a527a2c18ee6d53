"""How the settings that are left out are filled in."""

import numpy as np
from conftest import make_ratings

import penchant as pc


def test_newcomers_in_the_hold_out_are_judged_before_the_epochs_are_known():
    log = make_ratings(400, 100).drop(columns="rating")
    log["time"] = np.arange(len(log)) + len(log) * (log.user < 40)
    model = pc.BPR(factors=4).fit(log)
    assert model.resolved_params["epochs"] >= 15
    assert all(epoch.validation > 0 for epoch in model.snapshot.metadata.curve if epoch.stage == "search")
