"""Survey descriptions and their covariances."""
