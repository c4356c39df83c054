"""Readers of numeric tables: curves such as n(z), histograms, and covariance matrices."""
