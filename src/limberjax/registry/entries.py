"""The built-in models and likelihoods, by the names that a config uses.

An entry is `module:Class`, as a user's model is, and is imported only when a config names it. The
class is a model, or a `ModelBuilder` if the model has options. None is the absence of a model.
"""

REGISTRY: dict[str, dict[str, str | None]] = {
    "linear": {
        "emulator": "limberjax.config.linear_models:EmulatorBuilder",
        "eisenstein_hu": "limberjax.power.fitting:EisensteinHu",
        "eisenstein_hu_nowiggles": "limberjax.power.fitting:NoWiggleEisensteinHu",
        "bbks": "limberjax.power.fitting:BBKS",
        "camb": "limberjax.power.camb_model:CAMB",
        "class": "limberjax.power.class_model:CLASS",
        "abcmb": "limberjax.power.abcmb_model:ABCMB",
        "table": "limberjax.config.linear_models:PowerTableBuilder",
        "extended_table": "limberjax.config.linear_models:ExtendedPowerTableBuilder",
    },
    "nonlinear": {
        "halofit": "limberjax.power.halofit:Halofit",
        "hmcode": "limberjax.power.hmcode.model:HMcode",
        "none": None,
    },
    "baryons": {
        "schneider_teyssier": "limberjax.power.baryons:SchneiderTeyssier",
        "a_mod": "limberjax.power.baryons:AMod",
        "none": None,
    },
    "growth": {
        "gaussian_process": "limberjax.config.growth_models:GaussianProcessBuilder",
        "spline": "limberjax.config.growth_models:SplineBuilder",
        "ode": None,
    },
    "bias": {
        "constant": "limberjax.tracers.evolution:Constant",
        "inverse_growth": "limberjax.tracers.evolution:InverseGrowth",
        "power_law": "limberjax.tracers.evolution:PowerLaw",
    },
    "alignment": {
        "nla": "limberjax.likelihoods.two_point.intrinsic_alignment:NLABuilder",
        "tatt": "limberjax.likelihoods.two_point.intrinsic_alignment:TATTBuilder",
        "none": None,
    },
    "likelihood": {
        "two_point": "limberjax.likelihoods.two_point.likelihood:TwoPointPart",
        "fsigma8": "limberjax.likelihoods.fsigma8:FSigma8Part",
        "parameter_gaussian": "limberjax.likelihoods.parameter_gaussian:ParameterGaussianPart",
        "likelihood": "limberjax.likelihoods.custom:CustomPart",
    },
}

BASE_CLASSES = {
    "linear": "limberjax.power.linear:LinearModel",
    "nonlinear": "limberjax.power.nonlinear:NonlinearModel",
    "baryons": "limberjax.power.nonlinear:NonlinearModel",
    "growth": "limberjax.background.growth:GrowthModel",
    "bias": "limberjax.tracers.evolution:Evolution",
    "alignment": "limberjax.tracers.evolution:Evolution",
    "likelihood": "limberjax.likelihoods.base:Likelihood",
}
"""The class from which the models of each kind derive."""

SUPPLIED_ARGUMENTS = {"baryons": ("nonlinear",)}
"""The constructor arguments, other than parameters, that models of a kind receive."""
