"""Item-to-item weights that are found by regression."""
