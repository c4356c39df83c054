"""The display of a run's progress."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console

from limberjax.inference.sampler import Progress


@contextmanager
def display_progress(console: Console, ess: float) -> Iterator[Callable[[Progress], None]]:
    """Show a live bar in a terminal; in a log, one line for each change of stage or of the ESS."""
    bar = rich.progress.Progress(
        rich.progress.SpinnerColumn(),
        rich.progress.BarColumn(bar_width=16),
        rich.progress.TimeElapsedColumn(),
        "{task.description}",
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )
    task = bar.add_task("starting", total=ess)
    logged = set()

    def show_progress(progress: Progress) -> None:
        text = (
            f"{progress.stage}: {progress.gradients:,} gradients"
            if progress.gradients
            else progress.stage
        )
        if math.isfinite(progress.r_hat):
            text += f", ESS {progress.ess:.0f}, R-hat {progress.r_hat:.3f}"
        # A finished bar would stop the clock, while R-hat may still be too high.
        bar.update(task, description=text, completed=min(progress.ess, 0.99 * ess))
        if bar.disable and (progress.stage, progress.ess) not in logged:
            logged.add((progress.stage, progress.ess))
            console.print(text)

    with bar:
        yield show_progress
