"""The evidence of a finished run."""

from os import PathLike
from pathlib import Path

from limberjax.analysis import Analysis
from limberjax.config.overrides import Overrides
from limberjax.config.schema import Config
from limberjax.errors import InputError
from limberjax.inference.evidence import Evidence, estimate_evidence
from limberjax.inference.result import Result
from limberjax.run_storage.load_run import load_run
from limberjax.run_storage.output_directory import is_same_file
from limberjax.run_storage.stored_config import read_run_config


def evidence(
    run: Result | str | PathLike[str],
    analysis: Analysis | str | PathLike[str] | None = None,
    *,
    seed: int = 0,
    overrides: Overrides | None = None,
) -> Evidence:
    """The Bayesian evidence, with its error: the prior's mean of exp(-chi2 / 2).

    Args:
        run: A converged `Result`, or its run directory.
        analysis: What was sampled, or its config; by default the run directory's own.
        overrides: Values that replace the config's, by dotted key, such as a moved file's path.

    Raises:
        InputError: If a data set has Percival's factor without `fitted_parameter_count`.
    """
    result = run if isinstance(run, Result) else load_run(run)
    if overrides and isinstance(analysis, Analysis):
        raise InputError("overrides applies to the path of a config, not to an Analysis.")
    if not isinstance(analysis, Analysis):
        if not isinstance(run, Result) and (
            analysis is None or is_same_file(Path(analysis), Path(run, "resolved_config.yaml"))
        ):
            analysis = Analysis(read_run_config(Path(run), overrides))
        elif analysis is None:
            raise InputError("The evidence of a Result needs the analysis that was sampled.")
        else:
            analysis = Analysis.from_file(analysis, overrides)
    _validate_shared_covariance(analysis.config)
    found = estimate_evidence(analysis, result, seed)
    return found._replace(log_normalisation=analysis.likelihood.log_normalisation)


def _validate_shared_covariance(config: Config) -> None:
    """Raise if the covariance depends on the number of free parameters."""
    for key, data in config.data_entries.items():
        if data.covariance_correction == "percival" and data.fitted_parameter_count is None:
            raise InputError(
                f"With {key}.simulations: {data.simulations}, Percival's factor on the covariance "
                "depends on the number of free parameters, which biases a Bayes factor. Set "
                f"{key}.fitted_parameter_count to one value in every config that you compare, or "
                f"set {key}.covariance_correction: hartlap, and sample with those configs."
            )
