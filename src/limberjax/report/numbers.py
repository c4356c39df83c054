"""Numbers as text."""

import math


def format_with_precision(value: float, error: float) -> str:
    """Format `value`, rounded to the second significant digit of `error`."""
    if not error > 1e-6:
        return f"{value:.4g}"
    return f"{value:.{max(1 - math.floor(math.log10(error)), 0)}f}"
