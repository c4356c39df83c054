"""A config's multivariate normal priors."""

import numpy as np

from limberjax.config.schema import Config
from limberjax.errors import InputError
from limberjax.parameters.priors import Correlations, Prior


def build_correlated_priors(config: Config) -> tuple[dict[str, Prior], Correlations]:
    """Build each member's marginal prior, and each group's names and correlation factor."""
    marginals, correlations = {}, []
    for group in config.multivariate_normal:
        names = group.parameters
        label = f"The prior covariance of {', '.join(names)}"
        normal = group.build_gaussian("prior covariance", label)
        for name, mean, error in zip(names, group.mean, normal.errors, strict=True):
            if name in config.parameters or name in marginals:
                raise InputError(
                    f"{name} is given twice: remove it from outside multivariate_normal."
                )
            marginals[name] = Prior(normal=(mean, error))
        correlations.append((names, normal.unwhiten_residuals(np.eye(len(names))) / normal.errors))
    return marginals, correlations
