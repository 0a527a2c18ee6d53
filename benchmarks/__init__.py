"""Penchant beside its peers. `make bench DATA=folder` runs it; docs/benchmarks.md has the method."""
