"""Ids, rows, events and attributes."""
