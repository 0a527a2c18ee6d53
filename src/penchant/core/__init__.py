"""What every model shares: settings, the training loop, scorers, the verbs and the model file."""
