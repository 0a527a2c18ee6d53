"""Live events: the store, how they are read, and how they reach lists and then the model."""
