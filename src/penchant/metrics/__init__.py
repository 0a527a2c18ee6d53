"""Accuracy measures as functions of arrays."""
