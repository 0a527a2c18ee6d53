"""The base of all models: settings, tags, the verbs and the registry."""
