"""Shallow networks, computed on the observed cells alone."""
