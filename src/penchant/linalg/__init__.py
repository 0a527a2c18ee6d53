"""Sparse and dense linear algebra, with no word of users or items."""
