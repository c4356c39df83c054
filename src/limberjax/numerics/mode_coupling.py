"""Integrals of a kernel times one or two spectra over all wavevectors, by FFTLog.

A spectrum is a sum of complex power laws, for which the integrals have closed forms (McEwen et al.
2016, arXiv:1603.04826; Fang et al. 2017, arXiv:1609.05978). The matrix that joins two power laws
is a short sum of products, so it is stored as its factors and applied with FFTs.

With plane waves in Legendre polynomials, the integral of K P1(q) P2(p) d^3q / (2 pi)^3 at
p = k - q is the sum over l, m and L of c_lmL 4 pi times the integral of j_L(k r) xi_l(r) xi_m(r)
r^2 dr. Here xi_l is the transform of a spectrum with j_l, and c is a coupling coefficient.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from scipy import special

from limberjax.numerics.hankel import compute_bessel_mellin_transform

# Kernels are polynomials of at most fourth degree in each direction.
_ORDERS = np.arange(5)
# The real part of every power law. Each integral converges for it, and meets no pole.
_BIAS_EXPONENT = -2.15
# The last two e-folds of the spectrum are tapered, so that its two ends join smoothly.
_TAPER_WIDTH = 2.0


class Directions(NamedTuple):
    """Unit vectors along q and p = k - q, as [component, ...], on axes whose first is along k."""

    q: np.ndarray
    p: np.ndarray
    ratios: float
    """x + 1 / x. For two spectra x is q / p, and for one it is q / k."""


Kernel: TypeAlias = Callable[[Directions], np.ndarray]
"""It must be linear in `ratios`. It is averaged over rotations about k."""


class ModeCoupling(NamedTuple):
    """The fixed matrices for a list of integrals, on wavenumbers that are uniform in ln k."""

    ln_k: np.ndarray
    to_correlations: np.ndarray
    """[xi, frequency]: from the spectrum to each of its Bessel transforms."""
    factors: np.ndarray
    """[2, product]: which two transforms each product multiplies."""
    from_products: np.ndarray
    """[integral, product, frequency]: from those to the integrals of two spectra."""
    from_spectrum: np.ndarray
    """[integral, frequency]: from the spectrum to the integrals of one."""

    @classmethod
    def from_kernels(
        cls, ln_k: np.ndarray, kernels: Sequence[tuple[Kernel | None, Kernel | None]]
    ) -> Self:
        """Each result is the integral of K2 P(q) P(p), plus P(k) times that of K1 P(q).

        `kernels` holds (K2, K1). K2 must be symmetric in q and p. The constant to which K1 tends
        at high q is subtracted, since the closed forms continue analytically past it.
        """
        frequency = 2j * np.pi * np.fft.rfftfreq(len(ln_k), ln_k[1] - ln_k[0])
        power = _BIAS_EXPONENT + frequency
        # The highest frequencies are aliased BAO, which would ring at every k.
        smoothing = np.exp(-14 * np.abs(frequency / frequency[-1]) ** 16)
        two_spectra, one_spectrum = (
            np.array([_compute_coupling_coefficients(pair[side]) for pair in kernels])
            for side in (0, 1)
        )

        # By symmetry, xi_l xi_m stands for xi_m xi_l too, and q / p for p / q.
        two_spectra[:, 0] *= (2 * np.tri(len(_ORDERS)) - np.eye(len(_ORDERS)))[..., None]
        two_spectra[:, 1] *= 2
        tilt, first, second = np.nonzero(two_spectra.any(axis=(0, -1)))
        transforms, factors = np.unique(
            np.block([[tilt, -tilt], [first, second]]), axis=1, return_inverse=True
        )
        to_correlations = compute_bessel_mellin_transform(
            transforms[1, :, None], 3 + transforms[0, :, None] + power
        )
        inverse_transforms = compute_bessel_mellin_transform(
            _ORDERS[:, None], -3 - _BIAS_EXPONENT - power
        )

        from_spectrum = sum(
            np.einsum(
                "ilmL,lf,m,Lf->if",
                one_spectrum[:, abs(n)],
                compute_bessel_mellin_transform(_ORDERS[:, None], 3 + n + power),
                compute_bessel_mellin_transform(_ORDERS, 3.0),
                compute_bessel_mellin_transform(_ORDERS[:, None], -3 - n - power),
            )
            for n in (-1, 0, 1)
        )
        return cls(
            ln_k,
            to_correlations * smoothing / np.pi**1.5,
            factors.reshape(2, -1),
            two_spectra[:, tilt, first, second] @ inverse_transforms,
            from_spectrum * smoothing / np.pi**3,
        )

    def __call__(self, spectrum: jax.Array) -> jax.Array:
        """Compute the [integral, k] array for P at `ln_k`. It is not valid near either end."""
        ln_k = self.ln_k
        taper = special.erfc(6 * (ln_k - ln_k[-1]) / _TAPER_WIDTH + 3) / 2
        series = jnp.fft.rfft(spectrum * (taper * np.exp(-_BIAS_EXPONENT * ln_k)))
        # Both kinds of transform share one call.
        multipliers = np.concatenate([self.to_correlations, self.from_spectrum])
        correlations, one_spectrum = jnp.split(
            jnp.fft.irfft(multipliers * series, len(ln_k)), [len(self.to_correlations)]
        )
        left, right = np.eye(len(correlations))[self.factors]
        products = jnp.fft.rfft((left @ correlations) * (right @ correlations))
        two_spectra = jnp.fft.irfft((self.from_products * products).sum(axis=1), len(ln_k))
        return np.exp((3 + _BIAS_EXPONENT) * ln_k) * (
            np.exp(_BIAS_EXPONENT * ln_k) * two_spectra + spectrum * one_spectrum
        )


def _compute_coupling_coefficients(kernel: Kernel | None) -> np.ndarray:
    """Compute c as [2, l, m, L], for the parts of the kernel without and with `ratios`.

    c_lmL is i^(l + m - L) (2l + 1) (2m + 1) (2L + 1) times the mean of K P_l(q.r) P_m(p.r) P_L(k.r)
    over independent directions of q, p and k. The quadrature is exact.
    """
    count = len(_ORDERS)
    if kernel is None:
        return np.zeros((2, count, count, count))
    cosine, weights = special.roots_legendre(count)
    polar, azimuth = np.meshgrid(np.arccos(cosine), 2 * np.pi * _ORDERS / count, indexing="ij")
    polar, azimuth = polar.ravel(), azimuth.ravel()
    # With r along the first axis, these rotate that axis to each node, or about itself first.
    rotation = scipy.spatial.transform.Rotation
    nodes = rotation.from_euler("zx", np.column_stack([polar, azimuth])).apply([1.0, 0.0, 0.0])
    axes = rotation.from_euler("xz", np.column_stack([azimuth, polar])).as_matrix()
    components = np.einsum("kic,ni->cnk", axes, nodes)
    q, p = np.broadcast_arrays(components[:, :, None], components[:, None])
    at_zero, at_one = (kernel(Directions(q, p, ratios)) for ratios in (0.0, 1.0))

    legendre = special.eval_legendre(_ORDERS[:, None], cosine) * weights / (2 * count)
    project = np.repeat((2 * _ORDERS[:, None] + 1) * legendre, count, axis=1)
    parts = [at_zero, at_one - at_zero]
    means = np.einsum("aqpk,lq,mp,Lk->almL", parts, project, project, project, optimize=True)
    phase = (1j ** (_ORDERS[:, None, None] + _ORDERS[:, None] - _ORDERS)).real
    return np.where(np.abs(means) > 1e-12, phase * means, 0.0)
