"""The schema of a config, and the models that its names stand for."""
