"""HMcode-2020 (arXiv:2009.01858) without feedback or neutrinos, by dense quadrature."""

import numpy as np
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.interpolate import CubicSpline
from scipy.special import sici

LN_A = np.linspace(np.log(1e-4), 0, 4000)


def solve_growth(Omega_m, Omega_k, w0, wa):
    """Omega_m(a), g(a) and its integral over ln a, on LN_A, without radiation."""

    def compute_fractions(ln_a):
        a = np.exp(ln_a)
        dark = (1 - Omega_m - Omega_k) * a ** (-3 * (1 + w0 + wa)) * np.exp(-3 * wa * (1 - a))
        terms = np.array([Omega_m / a**3, Omega_k / a**2, dark])
        return terms / terms.sum(axis=0)

    def compute_derivatives(ln_a, state):
        matter, curvature, dark = compute_fractions(ln_a)
        w = w0 + wa * (1 - np.exp(ln_a))
        friction = 2 - 1.5 * matter - curvature - 1.5 * (1 + w) * dark
        return [state[1], 1.5 * matter * state[0] - friction * state[1]]

    index = 1 - 0.6 * (1 - compute_fractions(LN_A[0])[0])
    start = np.exp(index * LN_A[0]) * np.array([1, index])
    growth = solve_ivp(compute_derivatives, LN_A[[0, -1]], start, t_eval=LN_A, rtol=1e-9, atol=0).y[
        0
    ]
    return (
        compute_fractions(LN_A)[0],
        growth,
        growth[0] + cumulative_trapezoid(growth, LN_A, initial=0),
    )


def compute_power(k, z, ln_linear, Omega_m, h, Omega_k, w0, wa):
    """P in Mpc^3 at k in 1/Mpc above the BAO, from a spline of ln P(ln k) at redshift z."""
    ln_a, a = -np.log1p(z), 1 / (1 + z)
    tables = solve_growth(Omega_m, Omega_k, w0, wa)
    matter, growth, accumulated = (np.interp(ln_a, LN_A, table) for table in tables)
    basis = [1, 1 - growth / a, (1 - growth / a) ** 2, 1 - accumulated / a]
    log_matter = np.log10(matter)
    threshold = 1 + np.dot([-0.0069, -0.0208, 0.0312, 0.0021], basis) * log_matter
    threshold += np.dot([0.0001, -0.0647, -0.0417, 0.0646], basis)
    threshold *= 0.15 * (12 * np.pi) ** (2 / 3)
    overdensity = 1 + np.dot([-0.79, -10.17, 2.51, 6.51], basis) * log_matter
    overdensity += np.dot([-1.89, 0.38, 18.8, -15.87], basis) * log_matter**2
    overdensity *= 18 * np.pi**2

    ln_k, ln_k_end = np.linspace(np.log(2e-4), 18, 12000), np.log(100 * h)
    slope = (ln_linear(ln_k_end) - ln_linear(ln_k_end - 0.02)) / 0.02
    ln_power = ln_linear(np.minimum(ln_k, ln_k_end)) + slope * np.maximum(ln_k - ln_k_end, 0)
    knots = np.linspace(np.log(2e-5), np.log(200), 200)
    x = np.exp(ln_k + knots[:, None])
    window = np.where(x < 1e-3, 1, 3 * (np.sin(x) - x * np.cos(x)) / x**3)
    variance = np.trapezoid(window**2 * np.exp(ln_power + 3 * ln_k), ln_k) / (2 * np.pi**2)
    ln_sigma = CubicSpline(knots, np.log(variance) / 2)
    sigma8 = np.exp(ln_sigma(np.log(8 / h)))
    ln_radius = np.linspace(np.log(1.5e-4), knots[-1], 3000)
    nu = threshold / np.exp(ln_sigma(ln_radius))
    n_eff = -3 - 2 * ln_sigma(np.interp(1, nu, ln_radius), 1)

    formation_growth = growth * threshold / np.exp(ln_sigma(ln_radius + np.log(0.01) / 3))
    ln_formation = np.minimum(np.interp(formation_growth, tables[1], LN_A), ln_a)
    flat_rate = solve_growth(Omega_m, 0, -1, 0)[0] ** 0.55
    ln_ratio = np.log(tables[1]) - cumulative_trapezoid(flat_rate, LN_A, initial=0)
    ln_dolag = np.interp(-np.log(11), LN_A, ln_ratio) - np.interp(ln_a, LN_A, ln_ratio)
    c = 5.196 * np.exp(ln_a - ln_formation + ln_dolag)

    x = (
        k[:, None]
        * np.exp(ln_radius)
        / overdensity ** (1 / 3)
        * nu ** (0.1281 * sigma8**-0.3644)
        / c
    )
    (si_inner, ci_inner), (si_outer, ci_outer) = sici(x), sici(x * (1 + c))
    profile = np.sin(x) * (si_outer - si_inner) + np.cos(x) * (ci_outer - ci_inner)
    profile = (profile - np.sin(c * x) / (x * (1 + c))) / (np.log1p(c) - c / (1 + c))
    abundance = 0.21616 * (1 + (0.707 * nu**2) ** -0.3) * np.exp(-0.707 * nu**2 / 2)
    volume = 4 / 3 * np.pi * np.exp(3 * ln_radius)
    one_halo = np.trapezoid(abundance * volume * profile**2, nu)
    one_halo /= 1 + (0.05618 * sigma8**-1.013 * h / k) ** 4
    damping = 0.2696 * sigma8**0.9403 / (1 + (0.05699 * sigma8**-1.089 * h / k) ** 2.85)
    two_halo = np.exp(ln_linear(np.log(k))) * (1 - damping)
    alpha = max(1.875 * 1.603**n_eff, 0.5)
    return (one_halo**alpha + two_halo**alpha) ** (1 / alpha)
