"""Judging models on held-out data, and choosing between them."""
