"""The likelihood of angular power spectra and correlation functions."""
