"""Posteriors whose moments, mode masses and evidence have closed forms."""

import jax
import jax.numpy as jnp
import numpy as np

from limberjax.parameters.priors import JointPrior, Prior


class Toy:
    def __init__(self, priors, log_likelihood):
        self.parameter_names = [f"x{index}" for index in range(len(priors))]
        self.prior = JointPrior(dict(zip(self.parameter_names, priors, strict=True)))
        self.log_likelihood_of_vector = log_likelihood

    def derived(self, vectors):
        return {}


def compute_mixture_log_density(weights, means, widths, x):
    """A normalised mixture of normals. `means` and `widths` are [mode, dimension]."""
    terms = jax.scipy.stats.norm.logpdf(x, means, widths).sum(axis=1)
    return jax.nn.logsumexp(terms + jnp.log(weights))


def build_two_modes(second_widths, dimension=30, seed=None):
    """Weights 0.8 and 0.2. The first mode has unit widths, and x0 and x1 are ten widths apart.

    The pair is centred on the origin, or with a `seed` on a random point. Returns the arguments of
    `compute_mixture_log_density`, and the value of x0 that separates the modes.
    """
    widths = np.array([np.ones(dimension), second_widths * np.ones(dimension)])
    centre = np.zeros(dimension)
    if seed is not None:
        centre = np.random.default_rng(seed).uniform(-4, 4, dimension)
    offset = 5 * widths.max(axis=0) * (np.arange(dimension) < 2)
    return (np.array([0.8, 0.2]), centre + np.outer([-1, 1], offset), widths), centre[0]


MIXTURE_PRIOR = Prior(uniform=(-25, 25))


def build_funnel():
    """Neal's funnel: x0 is a unit normal, and the others have the standard deviation e^x0 / 20."""

    def log_likelihood(x):
        # Dividing by their wide priors leaves exactly the funnel.
        conditional = jax.scipy.stats.norm.logpdf(x[1:], 0, jnp.exp(x[0]) / 20)
        return jnp.sum(conditional - jax.scipy.stats.norm.logpdf(x[1:], 0, 10))

    return Toy([Prior(normal=(0, 1))] + [Prior(normal=(0, 10))] * 3, log_likelihood)
