"""Random valid configs with tiny simulated data sets. A seed determines the whole case."""

from itertools import combinations_with_replacement

import numpy as np
import sacc
import yaml

import limberjax as lj

# The range that each parameter's prior and true value stay in. All are valid for every model.
RANGES = {
    "Omega_m": (0.24, 0.4),
    "Omega_b": (0.04, 0.056),
    "h": (0.62, 0.76),
    "n_s": (0.9, 1.02),
    "sigma8": (0.6, 1.0),
    "A_s": (1.4e-9, 2.8e-9),
    "w0": (-1.3, -0.75),
    "wa": (-0.5, 0.4),
    "Omega_k": (-0.05, 0.05),
    "m_nu": (0.0, 0.4),
    "log10_T_AGN": (7.3, 8.3),
    "log10_M_c": (13.0, 15.0),
    "eta_b": (0.2, 1.0),
    "A_mod": (0.5, 1.2),
    "A_IA": (-3.0, 3.0),
    "alpha_IA": (-2.0, 2.0),
    "A2_IA": (-2.0, 2.0),
    "b_TA": (0.0, 2.0),
    "source_m": (-0.06, 0.06),
    "source_dz": (-0.05, 0.05),
    "source_stretch": (0.9, 1.1),
    "lens_b": (1.0, 2.4),
    "lens_b_slope": (0.0, 1.5),
    "lens_b2": (-1.0, 1.0),
    "lens_s": (0.0, 1.0),
    "lens_dz": (-0.03, 0.03),
    "lens_stretch": (0.9, 1.1),
    **{f"growth_ratio_{node}": (0.7, 1.3) for node in range(3)},
    **{f"growth_v_{node}": (-1.5, 1.5) for node in range(3)},
}
QUANTITIES = {"source": "galaxy_shear", "lens": "galaxy_density", "kappa": "cmb_convergence"}
# By the number of spin-2 fields.
HARMONIC_TYPES = [["cl_00"], ["cl_e0"], ["cl_ee"]]
REAL_SPACE_TYPES = [["xi_00"], ["xi_e0"], ["xi_plus_re", "xi_minus_re"]]
GROWTH_REDSHIFTS = [0.1, 0.4, 0.8, 1.4]


def choose(rng, weights):
    """Draw a key of `weights`, with a probability proportional to its value."""
    probabilities = np.array(list(weights.values()), dtype=float)
    return list(weights)[rng.choice(len(weights), p=probabilities / probabilities.sum())]


def draw_subset(rng, names, probability):
    return [name for name in names if rng.random() < probability]


def draw_case(seed):
    """Draw a config, the tracers and space of its SACC file, and every parameter's true value.

    Models that take long to compile have low weights.
    """
    rng = np.random.default_rng(seed)
    data_kind = choose(rng, {"harmonic": 9, "real": 3, "fsigma8": 8})
    tracers = []
    if data_kind != "fsigma8":
        weights = {"source": 5, "lens": 4, "kappa": 1, "source lens": 2, "lens kappa": 1}
        tracers = choose(rng, weights | {"source kappa": 1, "source lens kappa": 1}).split()
    data = {"sacc": "data.fits"} if tracers else {}
    if not tracers or rng.random() < 0.25:
        data["fsigma8"] = {"values": "fsigma8.txt"}

    model, eligible, fixed = draw_cosmology(rng, tracers)
    # Coarse grids make the sampling faster.
    model["accuracy"] = 1.0 if seed % 4 == 0 else 0.5
    config = {"data": data, "model": model}
    if "source" in tracers:
        eligible += draw_subset(rng, ["source_m", "source_dz"], 0.5)
        eligible += draw_subset(rng, ["source_stretch"], 0.15)
        alignments = {"": 6, "A_IA": 6, "A_IA alpha_IA": 3, "A_IA A2_IA": 2, "A_IA b_TA": 1}
        eligible += choose(rng, alignments).split()
    if "lens" in tracers:
        options = {"bias": choose(rng, {"constant": 2, "inverse_growth": 1, "power_law": 1})}
        eligible += ["lens_b", *["lens_b_slope"] * (options["bias"] == "power_law")]
        eligible += draw_subset(rng, ["lens_dz", "lens_stretch", "lens_s"], 0.25)
        if rng.random() < 0.1:
            eligible.append("lens_b2")
            options["coevolution"] = bool(rng.random() < 0.5)
        options["rsd"] = bool(rng.random() < 0.15)
        config["tracers"] = {"lens": options}

    truth = {name: draw_value(rng, name) for name in fixed + eligible}
    free_count = choose(rng, {0: 0.5, 1: 5, 2: 6, 3: 5, 4: 2, 6: 1})
    free = rng.permutation(eligible)[:free_count].tolist()
    config["parameters"] = truth | {name: draw_prior(rng, name) for name in free}
    if len(free) > 1 and rng.random() < 0.2:
        config["multivariate_normal"] = [draw_correlated_prior(rng, free[:2])]
        for name in free[:2]:
            del config["parameters"][name]
    if "lens_dz" in truth and "source" in tracers and "source_dz" not in truth:
        config["parameters"]["source_dz"] = truth["source_dz"] = "lens_dz"
    return config, tracers, data_kind, truth


def draw_cosmology(rng, tracers):
    """Draw the `model` section, the parameters that may be free, and those that must be fixed."""
    weights = {"bbks": 4, "eisenstein_hu_nowiggles": 3, "eisenstein_hu": 3}
    linear = choose(rng, weights | {"emulator": 2 if tracers else 0.5})
    model, amplitude = {"linear": linear}, choose(rng, {"sigma8": 3, "A_s": 1})
    background = ["Omega_m", *draw_subset(rng, ["w0", "wa", "Omega_k"], 0.2)]
    shape = draw_subset(rng, ["h", "Omega_b", "n_s"], 0.3)
    if linear == "emulator" and rng.random() < 0.6:
        shape.append("m_nu")
    eligible, fixed = [], []

    growth = choose(rng, {"ode": 8, "spline": 1, "gaussian_process": 1})
    if growth == "ode":
        eligible.append(amplitude)
    else:
        # A free growth has its own amplitude.
        fixed.append(amplitude)
        options = {"z": [0.0, 0.7, 2.0]} if growth == "spline" else {"nodes": 3, "length": 1.6}
        model["growth"] = {growth: options}
        prefix = "growth_ratio" if growth == "spline" else "growth_v"
        eligible += [f"{prefix}_{node}" for node in range(3)]
    # f sigma8 reads the spectrum's shape only through A_s, and the background only through the ODE.
    (eligible if tracers or growth == "ode" else fixed).extend(background)
    (eligible if tracers or (growth, amplitude) == ("ode", "A_s") else fixed).extend(shape)
    if not tracers:
        return model, eligible, fixed

    model["limber_above"] = choose(rng, {0: 17, 40: 1, None: 2})
    model["nonlinear"] = choose(rng, {"none": 8, "halofit": 8, "hmcode": 1})
    if model["nonlinear"] == "hmcode" and rng.random() < 0.6:
        eligible.append("log10_T_AGN")
    elif model["nonlinear"] != "none":
        baryons = {"none": [], "a_mod": ["A_mod"], "schneider_teyssier": ["log10_M_c", "eta_b"]}
        model["baryons"] = choose(rng, {"none": 3, "a_mod": 1, "schneider_teyssier": 1})
        eligible += baryons[model["baryons"]]
    return model, eligible, fixed


def draw_value(rng, name):
    low, high = RANGES[name]
    return float(low + (high - low) * rng.uniform(0.25, 0.75))


def draw_prior(rng, name):
    """Draw a prior in any of the forms. An unbounded normal one has 5 sigma inside `RANGES`."""
    low, high = RANGES[name]
    centre, width = (low + high) / 2, high - low
    priors = {
        "uniform": {"uniform": [low, high]},
        "log_uniform": {"log_uniform": [low, high]},
        "normal": {"normal": [centre, width / 11]},
        "truncated": {"normal": [draw_value(rng, name), width / 3], "bounds": [low, high]},
        "one_sided": {"normal": [centre, width / 11], "bounds": [centre - width / 11, np.inf]},
    }
    weights = {"uniform": 4, "log_uniform": 2 * (low > 0), "normal": 2, "truncated": 2}
    return priors[choose(rng, weights | {"one_sided": 1})]


def draw_correlated_prior(rng, names):
    low, high = np.transpose([RANGES[name] for name in names])
    correlation, widths = rng.uniform(-0.9, 0.9), (high - low) / 11
    covariance = np.array([[1, correlation], [correlation, 1]]) * np.outer(widths, widths)
    mean = (low + high) / 2
    return {"parameters": names, "mean": mean.tolist(), "covariance": covariance.tolist()}


def write_case(seed, directory):
    """Write config.yaml and its noisy data, and return the config."""
    config, tracers, data_kind, truth = draw_case(seed)
    rng = np.random.default_rng([seed, 1])
    contents = build_sacc(tracers, data_kind == "harmonic")
    count = len(contents.data) + len(GROWTH_REDSHIFTS) * ("fsigma8" in config["data"])
    write_data(directory, contents, np.full(count, 0.4), 0.01 * np.eye(count))

    at_truth = {key: config[key] for key in config if key != "multivariate_normal"}
    at_truth["parameters"] = truth
    if tracers:
        at_truth["model"] = config["model"] | {"limber_above": 0}
    theory = np.asarray(lj.Analysis.from_dict(at_truth, directory).theory({}))

    # The neighbours' values keep an error finite where a spectrum crosses zero.
    magnitudes = abs(theory)
    for start in range(0, len(contents.data), 3):
        magnitudes[start : start + 3] += 0.1 * magnitudes[start : start + 3].mean()
    errors = rng.uniform(0.04, 0.25) * magnitudes
    lags = abs(np.subtract.outer(np.arange(count), np.arange(count)))
    correlation = choose(rng, {0.0: 1, 0.3: 1}) ** lags
    correlation[len(contents.data) :] = correlation[:, len(contents.data) :] = 0
    np.fill_diagonal(correlation, 1)
    values = theory + errors * (np.linalg.cholesky(correlation) @ rng.standard_normal(count))
    write_data(directory, contents, values, correlation * np.outer(errors, errors))
    (directory / "config.yaml").write_text(yaml.safe_dump(config, sort_keys=False))
    return config


def build_sacc(tracers, harmonic):
    """Build the tracers, and three points with no values for each of their spectra."""
    contents, z = sacc.Sacc(), np.linspace(0, 2, 61)
    shapes = {"lens": np.exp(-(((z - 0.5) / 0.15) ** 2)), "source": z**2 * np.exp(-2.5 * z**2)}
    for name in tracers:
        if name in shapes:
            contents.add_tracer("NZ", name, z, shapes[name], quantity=QUANTITIES[name])
        else:
            contents.add_tracer("Misc", name, quantity=QUANTITIES[name])
    types = HARMONIC_TYPES if harmonic else REAL_SPACE_TYPES
    tag, scales = ("ell", [25.0, 150.0, 900.0]) if harmonic else ("theta", [20.0, 45.0, 100.0])
    for pair in combinations_with_replacement(tracers, 2):
        for data_type in types[pair.count("source")]:
            for scale in scales:
                contents.add_data_point(data_type, pair, 0.0, **{tag: scale})
    return contents


def write_data(directory, contents, values, covariance):
    """Write the two-point values as data.fits, and the remaining ones as fsigma8.txt."""
    count = len(contents.data)
    if count:
        contents.mean = values[:count]
        contents.add_covariance(covariance[:count, :count], overwrite=True)
        contents.save_fits(str(directory / "data.fits"), overwrite=True)
    if len(values) > count:
        columns = GROWTH_REDSHIFTS, values[count:], np.sqrt(np.diag(covariance))[count:]
        np.savetxt(directory / "fsigma8.txt", np.transpose(columns), header="z fsigma8 error")
