"""Priors and the parameter space. It knows no cosmology."""
