"""What the benchmarks share. Importing it also makes the tests' reference code importable."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))


def seconds(call, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(call(*arguments))
    return time.perf_counter() - start


def two_digits(number):
    return f"{float(f'{number:.2g}'):,.10g}"


def interleaved_medians(contenders, rounds=7, seconds_per_turn=0.4):
    """Median seconds of each (call, inputs). Taking turns spreads a noisy machine over them all."""
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, (call, inputs) in contenders.items():
            deadline = time.perf_counter() + seconds_per_turn
            while time.perf_counter() < deadline:
                times[name].append(seconds(call, inputs[len(times[name]) % len(inputs)]))
    return {name: float(np.median(values)) for name, values in times.items()}


def nearby_points(centre, count=64):
    """Inputs in which every parameter changes from call to call."""
    rng = np.random.default_rng(0)
    return [
        {name: (x or 1e-3) * rng.normal(1, 0.01) for name, x in centre.items()}
        for _ in range(count)
    ]


def whole_command(config, scratch, *options, launcher=()):
    """Wall seconds and the summary of one run. `scratch` keeps the compile cache and the run."""
    command = [*launcher, sys.executable, "-m", "limberjax", "run", config, *options]
    command += ["-o", scratch / "run", "--overwrite"]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(scratch / "cache")}
    start = time.perf_counter()
    finished = subprocess.run(command, env=environment, capture_output=True, text=True)
    if finished.returncode not in (0, 3):
        sys.exit(finished.stderr)
    return time.perf_counter() - start, json.loads((scratch / "run" / "summary.json").read_text())


def samples_per_gradient(summary):
    worst = min(row["ess_bulk"] for row in summary["parameters"].values())
    return worst / summary["gradient_evaluations"]["sampling"]
