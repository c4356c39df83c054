"""The likelihood of each kind of data."""
