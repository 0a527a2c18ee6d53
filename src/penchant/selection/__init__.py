"""Judging models on held-out data."""
