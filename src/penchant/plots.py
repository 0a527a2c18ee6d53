"""Plots of a comparison, as Matplotlib figures. They need the extra `plot`."""

from penchant.selection.plots import accuracy_and_time, by_activity, data_shape, leaderboard, learning_curves

__all__ = ["accuracy_and_time", "by_activity", "data_shape", "leaderboard", "learning_curves"]
