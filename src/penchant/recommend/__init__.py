"""From a snapshot and a request to lists, predictions and explanations."""
