"""Runs stored before the data section had its choices resume by stating the old behaviour."""

import pytest
import sacc
from data_files import (
    build_analysis,
    build_shear_sacc,
    build_spectrum_extension,
    save_sacc,
    save_twopoint,
)

from limberjax.run_storage.provenance import compute_input_fingerprint, diff_fingerprints


def remove_key(record, name):
    """Remove a key from a fingerprint, as if it was stored before the key existed."""
    return record | {
        "config": {key: value for key, value in record["config"].items() if name not in key},
        "stated": [key for key in record["stated"] if name not in key],
    }


@pytest.mark.parametrize(
    ("key", "old_choice", "message"),
    [
        ("covariance_correction", "hartlap", "was hartlap and is percival (set it to hartlap"),
        ("bin_average", True, "bin_average.cl was True and is False (set it to true"),
    ],
)
def test_changed_default_is_named_and_the_old_choice_resumes(key, old_choice, message, tmp_path):
    table = build_spectrum_extension("cl", ["GEF"] * 2, ["nz_source"] * 2, [50], [20, 100])
    data = {"twopoint": save_twopoint(tmp_path / "data.fits", [table]), "simulations": 20}
    with_old_choice = compute_input_fingerprint(build_analysis(data | {key: old_choice}))
    stored = remove_key(with_old_choice, key)
    assert diff_fingerprints(stored, with_old_choice) == []
    (difference,) = diff_fingerprints(stored, compute_input_fingerprint(build_analysis(data)))
    assert message in difference


def test_required_choices_resume_with_the_old_behaviour(tmp_path):
    contents = build_shear_sacc([{"ell": 50.0, "window": sacc.Window([40, 50, 60], [1, 1, 1])}])
    data = {"sacc": save_sacc(contents, tmp_path / "data.fits"), "windows": "as_stored"}
    current = compute_input_fingerprint(build_analysis(data, tracers={"source": {"beam": False}}))
    assert diff_fingerprints(remove_key(remove_key(current, "windows"), "beam"), current) == []


def test_truth_is_not_part_of_the_fingerprint():
    parameters = {"sigma8": {"uniform": [0.5, 1.1]}}
    first, second, without = (
        compute_input_fingerprint(
            build_analysis({"fsigma8": "limberjack"}, parameters, truth=truth)
        )
        for truth in ({"sigma8": 0.7}, {"sigma8": 0.8}, None)
    )
    first["stated"].append("truth.sigma8")  # as older checkpoints have it
    assert diff_fingerprints(first, second) == diff_fingerprints(first, without) == []
    assert diff_fingerprints(without, second) == []
