"""Vectorised chains on JAX's default device: python benchmarks/batches.py [LARGEST_BATCH]

For DES Y1 it gives the sampler's gradients per second in batches of 1 to 4096 chains, and how far
the device's log density and gradient are from those of single chains on the CPU.
"""

import sys

import jax
import numpy as np
from timing import seconds

from limberjax.inference.blocks import Schedule, convert_rows, run_block
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.kernels import DEFAULT_KERNEL
from limberjax.inference.warmup import start_chains
from limberjax.inference.workers import LocalWorkers

import shared_data  # isort: skip

analysis, rng = shared_data.analysis("des_y1"), np.random.default_rng(0)
compiled, on_cpu = CompiledSampler(analysis), CompiledSampler(analysis)
mixture = start_chains(LocalWorkers(compiled), DEFAULT_KERNEL, 1, 0).mixture
largest = int(sys.argv[1]) if sys.argv[1:] else 4096
print(f"device: {jax.devices()[0].device_kind}")
for batch in (size for size in 4 ** np.arange(7) if size <= largest):
    steps = np.full(max(64 // batch, 4), 4)
    schedule = Schedule(np.full(len(steps), 0.3), steps, 0)
    starts = mixture.draw_points(batch, rng), rng.integers(2**63, size=batch)
    arguments = compiled, DEFAULT_KERNEL, mixture, schedule, *starts
    draws = convert_rows(mixture, run_block(*arguments))
    wall = np.median([seconds(run_block, *arguments) for _ in range(3)])

    with jax.default_device(jax.devices("cpu")[0]):
        values, gradients = on_cpu.evaluate(draws.position[:16, -1])
    difference = draws.gradient[:16, -1] - gradients
    print(
        f"{batch:5} chains: {(draws.steps.sum() + batch) / wall:9.0f} gradients per second; "
        f"against CPU, log density {abs(draws.log_density[:16, -1] / values - 1).max():.0e} and "
        f"gradient {abs(difference).max() / abs(gradients).max():.0e}",
        flush=True,
    )
