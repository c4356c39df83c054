"""Two-point statistics: the weights over ell that turn angular spectra into data points."""
