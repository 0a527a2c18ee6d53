"""Models that give every user and item a vector."""
