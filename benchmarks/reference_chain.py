"""Compare a run with NumPyro's NUTS: python benchmarks/reference_chain.py RUN CHAIN.npz [DRAWS]

NUTS adapts itself, from the prior's median, and shares no code with limberjax's sampler. Its draws
are saved in CHAIN.npz after each batch. With DRAWS = 0 the saved chain is only compared.
"""

import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from arviz_stats.base import array_stats
from numpyro.infer.hmc import hmc

import limberjax as lj

WARMUP_DRAWS, BATCH_SIZE = 400, 50


def run_nuts(analysis, draw_count, path):
    def compute_potential(u):
        vector = analysis.prior.from_unit_normal(u)
        return jnp.sum(u**2) / 2 - analysis.log_likelihood_of_vector(vector)

    initialise, transition = hmc(compute_potential, algo="NUTS")
    state = initialise(
        jnp.zeros(len(analysis.parameter_names)),
        WARMUP_DRAWS,
        step_size=0.01,
        dense_mass=True,
        max_tree_depth=6,
        rng_key=jax.random.PRNGKey(0),
    )
    transition, records = jax.jit(transition), []
    for index in range(1, WARMUP_DRAWS + draw_count + 1):
        state = transition(state)
        records.append((np.asarray(state.z), int(state.num_steps), bool(state.diverging)))
        if index > WARMUP_DRAWS and index % BATCH_SIZE == 0:
            u, steps, diverging = map(np.array, zip(*records[WARMUP_DRAWS:], strict=True))
            vectors = analysis.prior.from_unit_normal(u)
            np.savez(path, vectors=vectors, steps=steps, diverging=diverging)


def compare_means(ours, reference):
    """The difference of the means of two [chain, draw] arrays, in Monte Carlo errors."""
    variance = sum(x.var() / array_stats.ess(x, method="mean") for x in (ours, reference))
    return (ours.mean() - reference.mean()) / np.sqrt(variance)


def main(run_directory, chain_path, draw_count="4000"):
    if int(draw_count):
        analysis = lj.Analysis.from_file(Path(run_directory, "resolved_config.yaml"))
        run_nuts(analysis, int(draw_count), chain_path)
    result, chain = lj.load_run(run_directory), np.load(chain_path)
    print(f"NUTS: {chain['steps'].sum()} gradients, {chain['diverging'].sum()} divergences")
    pulls = []
    for name, reference in zip(result.parameter_names, chain["vectors"].T[:, None], strict=True):
        ours = result.samples[name]
        squares = [(x - ours.mean()) ** 2 for x in (ours, reference)]
        scaled = [x / ours.std() for x in (ours, reference)], [x / ours.var() for x in squares]
        pulls.append([compare_means(*pair) for pair in scaled])
        print(
            f"{name}: {ours.mean():.3g} +- {ours.std():.3g} against {reference.mean():.3g} +- "
            f"{reference.std():.3g} (ESS {array_stats.ess(reference, method='bulk'):.0f})"
        )
    rms, largest = np.sqrt(np.mean(np.square(pulls), axis=0)), np.abs(pulls).max(axis=0)
    print(f"Means and variances differ by {rms.round(1)} errors rms, at most {largest.round(1)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
