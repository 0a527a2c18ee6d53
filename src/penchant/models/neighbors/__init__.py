"""Models that score an item by its links to the items of a history, or to similar users."""
