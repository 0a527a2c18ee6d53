"""Compiled building blocks that know nothing of users or items."""
