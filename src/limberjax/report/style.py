"""The colours and the output settings of all figures."""

from pathlib import Path

from matplotlib.figure import Figure

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure at print resolution."""
    figure.savefig(path, dpi=150, pil_kwargs={"compress_level": 3})
