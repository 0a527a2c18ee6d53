"""The conformance suite: what must hold for every model, ours or another package's. See docs/extending.md."""

from penchant.testing.suite import Check, ConformanceError, check_model, checks_for

__all__ = ["Check", "ConformanceError", "check_model", "checks_for"]
