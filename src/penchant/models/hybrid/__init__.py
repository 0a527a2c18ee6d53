"""Cheap models propose candidates, and a learned sum of signals orders them."""
