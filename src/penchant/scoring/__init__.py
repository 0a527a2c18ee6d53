"""From queries to scores."""
