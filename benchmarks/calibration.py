"""Simulation-based calibration: python benchmarks/calibration.py [SURVEYS [SAMPLER]]

Each survey's parameters are drawn from the prior and its data from the likelihood. If the sampler
is right, the rank of the truth among the posterior draws is uniform (Talts et al.,
arXiv:1804.06788). The log-likelihood's rank tests all the parameters together.
"""

import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy import stats

import limberjax as lj
from limberjax.inference.compiled_sampler import CompiledSampler
from limberjax.inference.kernels import DEFAULT_KERNEL
from limberjax.inference.sampler import SamplerOptions, run_chains
from limberjax.inference.workers import LocalWorkers

SURVEY = """
survey:
  sky_fraction: 0.05
  bands: {ell: [50, 1000], count: 6}
  samples:
    lens: {kind: density, nz: {gaussian: {mean: 0.5, width: 0.07}}, per_arcmin2: 0.1}
    source: {kind: shear, nz: {smail: {z0: 0.45, z_max: 3}}, per_arcmin2: 6, ellipticity: 0.27}
model: {linear: eisenstein_hu, limber_above: 0}
parameters:
  Omega_m: {uniform: [0.15, 0.5]}
  sigma8: {uniform: [0.6, 1.0]}
  n_s: {uniform: [0.87, 1.07]}
  lens0_b: {uniform: [0.8, 3.0]}
  source0_dz: {normal: [0, 0.015]}
  source0_m: {normal: [0, 0.02]}
  A_IA: {uniform: [-3, 3]}
"""
KEPT_DRAWS, BINS = 99, 10


def small_analysis():
    with tempfile.TemporaryDirectory() as scratch:
        (Path(scratch) / "survey.yaml").write_text(SURVEY)
        lj.simulate(Path(scratch) / "survey.yaml", Path(scratch) / "data.fits")
        return lj.Analysis.from_file(Path(scratch) / "data.yaml")


def main(surveys=200, sampler=DEFAULT_KERNEL):
    analysis, rng = small_analysis(), np.random.default_rng(0)
    names, root = analysis.parameter_names, np.linalg.cholesky(analysis.covariance)

    def log_likelihood(offset, vector):
        # The analysis's own chi2, for data that are its data plus `offset`.
        chi2 = analysis.likelihood.chi2(analysis.theory_of_vector(vector) - offset)
        return jnp.where(jnp.isnan(chi2), -jnp.inf, -chi2 / 2)

    target = SimpleNamespace(
        parameter_names=names,
        prior=analysis.prior,
        log_likelihood_of_vector=log_likelihood,
        derived=lambda vectors: {},
    )
    workers, ranks, converged = LocalWorkers(CompiledSampler(target)), [], 0
    for seed in range(int(surveys)):
        truth = analysis.prior.from_unit_normal(rng.standard_normal(len(names)))
        noise = rng.standard_normal(len(root))
        data = np.asarray(analysis.theory(dict(zip(names, truth, strict=True)))) + root @ noise
        workers.compiled.log_likelihood = Partial(log_likelihood, data - analysis.data)
        result = run_chains(workers, SamplerOptions(ess=200, seed=seed, sampler=sampler))
        converged += result.converged
        draws = np.dstack([result.vectors, result.sample_stats["log_likelihood"]])
        draws = draws.reshape(-1, len(names) + 1)
        thinned = draws[np.linspace(0, len(draws) - 1, KEPT_DRAWS).astype(int)]
        ranks.append((thinned < np.append(truth, -noise @ noise / 2)).sum(axis=0))

    print(f"{len(ranks)} surveys of {len(root)} points; {converged} runs converged")
    print(f"{'':16}{'p of uniform':>13}{'in 68%':>8}{'in 90%':>8}  ranks by decile")
    p_values = []
    for name, column in zip([*names, "log-likelihood"], np.transpose(ranks), strict=True):
        counts = np.bincount(column * BINS // (KEPT_DRAWS + 1), minlength=BINS)
        p_values.append(stats.chisquare(counts).pvalue)
        inner, outer = (np.mean(abs(column - KEPT_DRAWS / 2) < half) for half in (34, 45))
        print(f"{name:16}{p_values[-1]:13.3f}{inner:8.2f}{outer:8.2f}  {counts}")
    if min(p_values) * len(p_values) < 0.01:
        sys.exit("The ranks are not uniform.")


if __name__ == "__main__":
    main(*sys.argv[1:])
