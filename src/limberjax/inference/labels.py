"""The TeX labels of parameters."""

_SYMBOLS = {
    "Omega_m": r"\Omega_\mathrm{m}",
    "Omega_b": r"\Omega_\mathrm{b}",
    "Omega_k": r"\Omega_k",
    "Omega_c": r"\Omega_\mathrm{c}",
    "ombh2": r"\Omega_\mathrm{b} h^2",
    "omch2": r"\Omega_\mathrm{c} h^2",
    "ombch2": r"\Omega_\mathrm{bc} h^2",
    "omnuh2": r"\Omega_\nu h^2",
    "h": "h",
    "H0": "H_0",
    "n_s": r"n_\mathrm{s}",
    "sigma8": r"\sigma_8",
    "sigma8_today": r"\sigma_8(z=0)",
    "S8": "S_8",
    "A_s": r"A_\mathrm{s}",
    "logA": r"\ln(10^{10} A_\mathrm{s})",
    "w0": "w_0",
    "wa": "w_a",
    "m_nu": r"\Sigma m_\nu",
    "N_eff": r"N_\mathrm{eff}",
    "T_cmb": r"T_\mathrm{CMB}",
    "A_IA": r"A_\mathrm{IA}",
    "alpha_IA": r"\alpha_\mathrm{IA}",
    "log10_T_AGN": r"\log_{10} T_\mathrm{AGN}",
    "growth_amplitude": r"\eta",
    "growth_length": "l",
}
_ESCAPES = {"_": r"\_", "$": r"\$", "%": r"\%", "{": r"\{", "}": r"\}", " ": r"\ "}


def format_tex_label(name: str) -> str:
    """Format a parameter's label in TeX's maths mode, without the dollar signs."""
    if name in _SYMBOLS:
        return _SYMBOLS[name]
    # GetDist reads # and ! in a label as a comment and a backslash.
    escaped = (_ESCAPES.get(c, c if c.isalnum() or c in "/.-+()" else r"\_") for c in name)
    return rf"\mathrm{{{''.join(escaped)}}}"
