"""Efficiency on DES Y1, seed by seed: python benchmarks/samplers.py [SAMPLER ...]"""

import sys

import numpy as np
import timing  # noqa: F401

from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.kernels import KERNELS
from limberjax.inference.sampler import SamplerOptions, run_chains
from limberjax.inference.workers import LocalWorkers

import shared_data  # isort: skip

workers = LocalWorkers(CompiledSampler(shared_data.analysis("des_y1")))
for sampler in sys.argv[1:] or KERNELS:
    efficiencies = []
    for seed in range(5):
        result = run_chains(workers, SamplerOptions(seed=seed, sampler=sampler))
        bulk, tail = np.array([row[2:4] for row in result.statistics.values()]).T
        spent, s8 = result.gradient_evaluations, result.statistics["S8"]
        efficiencies.append(bulk.min() / spent["sampling"])
        print(
            f"{sampler}, seed {seed}: converged {result.converged}, {result.divergences} "
            f"divergences, {spent['total']} calls in all, {efficiencies[-1]:.4f} samples per call, "
            f"tail over bulk ESS {tail.min() / bulk.min():.2f} for the worst and at least "
            f"{(tail / bulk).min():.2f} for each, S8 {s8.mean:.4f} +- {s8.sd:.4f}",
            flush=True,
        )
    print(f"{sampler}: {np.median(efficiencies):.4f} in the median, {min(efficiencies):.4f} least")
