"""From the name of a model in a config to an instance at given parameter values."""
