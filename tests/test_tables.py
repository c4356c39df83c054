"""Text and npz tables in common export formats: read correctly, or rejected with the cause."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from shared_data import merged

import limberjax as lj
from limberjax.data.fsigma8 import read_growth_rates
from limberjax.data.measurements import TracerTable
from limberjax.data.tables.curves import read_curve, read_histogram
from limberjax.data.tables.matrices import read_matrix
from limberjax.likelihoods.two_point.distributions import build_fixed_distribution
from limberjax.likelihoods.two_point.tracer_config import TracerConfig

# A Gaussian of mean 0.7 and width 0.1, and a second one of mean 0.9.
EDGES = np.linspace(0, 1.5, 31)
LOW, HIGH, Z = EDGES[:-1], EDGES[1:], (EDGES[:-1] + EDGES[1:]) / 2
NZ, OTHER_NZ = (np.exp(-0.5 * ((Z - mean) / 0.1) ** 2) for mean in (0.7, 0.9))
EMPTY, INDEX = [""] * len(Z), np.arange(len(Z))
FRAME = pd.DataFrame({"z": Z, "n": NZ})

RATES = np.array([[0.4, 0.5, 0.05], [0.8, 0.45, 0.1], [0.6, 0.42, 0.04]])
CORRELATION = np.array([[1, 0.5, 0], [0.5, 1, 0.2], [0, 0.2, 1]])
COVARIANCE = CORRELATION * np.outer(RATES[:, 2], RATES[:, 2])


def format_rows(*columns, delimiter=" ", header=None):
    rows = [delimiter.join(map(str, row)) for row in zip(*columns, strict=True)]
    return "".join(f"{line}\n" for line in ([header] if header else []) + rows)


def format_numbers(values, specifier):
    return [format(value, specifier) for value in values]


@pytest.fixture
def write_file(tmp_path):
    def write_content(content, name="table.txt"):
        if isinstance(content, dict):
            np.savez(path := tmp_path / "table.npz", **content)
            return path
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_content


CSV = format_rows(Z, NZ, delimiter=",", header="z,n")
SCIENTIFIC = format_rows(Z, format_numbers(NZ, ".8e"))
VALID_NZ_TABLES = {
    "no header": (format_rows(Z, NZ), None),
    "CosmoSIS by name": (format_rows(LOW, Z, HIGH, NZ, header="Z_LOW Z_MID Z_HIGH BIN1"), "bin1"),
    "CosmoSIS by number": (
        format_rows(LOW, Z, HIGH, OTHER_NZ, NZ, header="#Z_LOW Z_MID Z_HIGH BIN1 BIN2"),
        5,
    ),
    "CosmoSIS without header": (format_rows(LOW, Z, HIGH, NZ), 4),
    "edges": (format_rows(LOW, HIGH, NZ, header="zlo zhi n"), 3),
    "edges without header": (format_rows(LOW, HIGH, NZ), None),
    "KiDS lower edges": (format_rows(LOW, NZ, header="# # binstart, density"), None),
    "swapped": (format_rows(NZ, Z, delimiter=";", header="dN/dz;Redshift"), None),
    "LaTeX names": (format_rows(NZ, Z, header=r"# $n(z)$ $z_{\rm mid}$"), None),
    "units in names": (format_rows(NZ, Z, header="n [per arcmin2] z (mean)"), None),
    "error column": (format_rows(Z, NZ / 9, NZ, header="z nz_err nz"), None),
    "numeric names": (format_rows(Z, OTHER_NZ, NZ, delimiter=",", header="z,0.9,0.7"), "0.7"),
    "pandas index": (FRAME.to_csv(), None),
    "pandas index by number": (FRAME.to_csv(sep="\t"), 3),
    "pandas named index": (FRAME.reset_index().to_csv(), "n"),
    "pandas z as index": (FRAME.set_index("z").rename_axis(None).to_csv(), None),
    "pandas to_string": (FRAME.to_string(float_format="%.9g"), None),
    "pandas default header and index": (pd.DataFrame(np.c_[Z, NZ]).to_csv(), None),
    "R row names": (format_rows([f'"{i + 1}"' for i in INDEX], Z, NZ, header='"z" "n"'), None),
    "empty column": (format_rows(Z, EMPTY, NZ, OTHER_NZ, delimiter="\t", header="z\ta\tb\tc"), 3),
    "empty first column": (format_rows(EMPTY, Z, NZ, delimiter="\t", header="\tz\tn"), 2),
    "gap in an unused column": (
        format_rows(Z, NZ, ["n/a", *OTHER_NZ[1:]], delimiter=",", header="z,a,b"),
        "a",
    ),
    "tabs for alignment": (format_rows(Z, NZ, delimiter="\t\t", header="z\tn"), 2),
    "Fortran": (SCIENTIFIC.replace("e", "D"), None),
    "no final line end": (SCIENTIFIC.rstrip(), None),
    "no final line end at full precision": (CSV.rstrip(), None),
    "carriage returns": (CSV.replace("\n", "\r"), None),
    "title, units and footer": (
        "sep=,\nDES Y3 2021\nVersion,1.2\n\n" + CSV.replace("n\n", "n\n-,1/sr\n") + ",\nSource: me",
        None,
    ),
    "prose comment": ("# counts versus z\n" + format_rows(Z, NZ, OTHER_NZ), 2),
    "title with a name": ("n(z), bin 2\n" + format_rows(Z, NZ), None),
    "title with z": ("Source redshift distribution\n" + format_rows(Z, NZ, OTHER_NZ), 2),
    "Latin-1 title": (f"Distribución\n{CSV}".encode("latin-1"), None),
    "Markdown": (
        format_rows(EMPTY, Z, NZ, EMPTY, delimiter=" | ", header="| z | n |\n|---|---|"),
        None,
    ),
    "npz vectors": ({"Z": Z, "lens": NZ, "source": OTHER_NZ}, "lens"),
    "npz with a scalar": ({"z": Z, "z_max": 1.5, "nz_truncated": NZ}, None),
    "npz two rows": ({"nz": np.array([Z, NZ])}, None),
    "npz two columns": ({"nz": np.c_[Z, NZ]}, None),
    "npz rows with edges": ({"nz": np.array([LOW, Z, HIGH, NZ])}, None),
    "npz edge vectors": ({"z_low": LOW, "z_high": HIGH, "n": NZ}, None),
    "npz structured": ({"nz": np.rec.fromarrays([NZ, Z], names="n,z")}, None),
}


@pytest.mark.parametrize(("content", "column"), VALID_NZ_TABLES.values(), ids=VALID_NZ_TABLES)
def test_nz_table_is_read(content, column, write_file):
    assert_allclose(read_curve(write_file(content), column, "n(z) table"), [Z, NZ], rtol=1e-8)


COUNTS = format_numbers(np.round(1013 * NZ / NZ.max()), ",.0f")
INVALID_NZ_TABLES = {
    "coordinate as column": (format_rows(LOW, Z, HIGH, NZ, header="zlo z zhi n"), 2, r"4 \('n'\)"),
    "unknown name": (CSV, "bin1", "'bin1' is not a value column"),
    "several columns": (format_rows(Z, NZ, OTHER_NZ, header="z nz nz2"), None, "say which"),
    "unequal bins": ("zlo zhi n\n0 1 5\n1 3 5\n", None, "unequal width"),
    "row index": (format_rows(INDEX, Z, NZ), 3, "row index"),
    "row index as z": (FRAME.n.to_csv(header=False), None, "row index"),
    "number beside a row index": (FRAME.assign(m=OTHER_NZ).to_csv(), 3, "Give a unique name"),
    "empty column": (format_rows(Z, EMPTY, OTHER_NZ, delimiter="\t"), 2, "Column 2 .* is empty"),
    "empty last column": (format_rows(Z, OTHER_NZ, delimiter=",", header="z,a,n"), None, "empty"),
    "only errors": ("z,lens,error\n0.1,,1\n0.2,,2\n", None, "'lens'.* is empty"),
    "two rows": (format_rows(*np.c_[Z, NZ]), 2, "Transpose"),
    "two labelled rows": (FRAME.T.to_csv(header=False), 3, "Transpose"),
    "quoted thousands": (format_rows(Z, [f'"{n}"' for n in COUNTS], delimiter=","), 2, "'1,013'"),
    "thousands": (format_rows(Z, COUNTS), None, "Line 14 .* '1,013'"),
    "unquoted thousands": (format_rows(Z, COUNTS, delimiter=","), 2, "Line 14 .* thousands"),
    "thousands under a header": (format_rows(Z, COUNTS, delimiter=",", header="z,n"), 2, "thous"),
    "decimal commas": (format_rows(Z, NZ).replace(".", ","), None, "decimal commas"),
    "missing first value": ("0.0 n/a\n" + SCIENTIFIC, None, "Line 1 .* 'n/a'"),
    "missing first z": ("n/a 0\n" + SCIENTIFIC, None, "Line 1 .* 'n/a'"),
    "text in the first row": ("z,n\nTBD,1\n1,2\n2,1\n", None, "Line 2 .* 'TBD'"),
    "short labelled first row": ("a 0.1\nb 0.2 2\nc 0.3 1\n", None, "Line 1 .* no value"),
    "missing last value": (SCIENTIFIC + "1.6\n", None, "Line 31 .* no value"),
    "missing cell": ("z a b\n0.1 1 2\n0.2 2\n0.3 1 2\n", "a", "Line 3 .* no value"),
    "two tables": (CSV + CSV, None, "Line 32"),
    "unsorted": ("0.1 1\n0.3 2\n0.2 1\n", None, "Line 3 .* z = 0.2 after 0.3"),
    "pandas default header": (pd.DataFrame(np.c_[Z, NZ]).to_csv(index=False), None, "pandas"),
    "other coordinate": (format_rows(Z, NZ, header="chi n"), None, "must be z"),
    "cut in the exponent": (SCIENTIFIC[:-2], None, "truncated"),
    "cut in the mantissa": (SCIENTIFIC[:-7], None, "truncated"),
    "cut at full precision": (CSV[:-5], None, "truncated"),
    "cut in a fixed format": (format_rows(Z, format_numbers(NZ, ".4f"))[:-3], None, "truncated"),
    "unclosed quote": ('0.1,1,a\n0.2,2,"b\n0.3,1,c\n', None, "quotation mark"),
    "UTF-16": (CSV.encode("utf-16"), None, "UTF-8"),
    "empty file": ("", None, "no rows"),
    "npz three rows": ({"nz": np.array([Z, OTHER_NZ, NZ])}, None, "two arrays"),
    "npz without z": ({"nz": NZ}, None, r"shape \(30,\)"),
    "npz lengths": ({"z": EDGES, "nz": NZ}, None, r"z \(31,\), nz \(30,\)"),
}


@pytest.mark.parametrize(
    ("content", "column", "message"), INVALID_NZ_TABLES.values(), ids=INVALID_NZ_TABLES
)
def test_ambiguous_nz_table_is_rejected(content, column, message, write_file):
    with pytest.raises(lj.InputError, match=message):
        read_curve(write_file(content), column, "n(z) table")


@pytest.mark.parametrize("kind", ["table", "histogram"])
def test_config_gives_the_mean_redshift_of_a_binned_table(kind, write_file):
    path = write_file(format_rows(LOW, Z, HIGH, NZ, header="Z_LOW Z_MID Z_HIGH BIN1"))
    config = TracerConfig(nz={kind: {"file": path, "column": "BIN1"}})
    assert build_fixed_distribution(TracerTable(None), config).profile.mean == pytest.approx(0.7)


@pytest.mark.parametrize(
    "content",
    ["0 1 5\n1 3 7\n", "count,z_max,z_min\n5,1,0\n7,3,1\n", "0,1,2\n0.0,1.0,5.0\n1.0,3.0,7.0\n"],
)
def test_histogram_is_read(content, write_file):
    edges, counts = read_histogram(write_file(content), None)
    assert (edges.tolist(), counts.tolist()) == ([0, 1, 3], [5, 7])


@pytest.mark.parametrize(
    ("content", "message"),
    [("0 1 5\n2 3 7\n", "adjacent bins"), ("zlo zhi density\n0 1 5\n1 3 7\n", "holds counts")],
)
def test_ambiguous_histogram_is_rejected(content, message, write_file):
    with pytest.raises(lj.InputError, match=message):
        read_histogram(write_file(content), None)


@pytest.mark.parametrize(
    ("description", "content"),
    [
        ("bias table", "0 1\n1 1.5\n2 2\n"),
        ("bias table", "b z\n1 0\n1.5 1\n2 2\n"),
        ("bias table", "z,nz,b(z)\n0,7,1\n1,8,1.5\n2,9,2\n"),
        ("bias table", "0,1\n0.0,1.0\n1.0,1.5\n2.0,2.0\n"),
        ("bias table", "Galaxies with 0.2 < z < 0.43\n0, 1\n1, 1.5\n2, 2\n"),
        ("kernel table", "# W [1/Mpc]  z\n1 0\n1.5 1\n2 2\n"),
        ("beam table", "ell,transfer_function\n0,1\n1,1.5\n2,2\n"),
        ("beam table", {"z": [0, 1, 2], "beam": [1, 1.5, 2]}),
        ("beam table", "B_ell\tELL\n1\t0\n1.5\t1\n2\t2\n"),
    ],
)
def test_other_curves_are_read(description, content, write_file):
    assert_allclose(read_curve(write_file(content), None, description), [[0, 1, 2], [1, 1.5, 2]])


def test_value_column_is_not_read_as_the_coordinate(write_file):
    with pytest.raises(lj.InputError, match=r"1 \('bias'\) .* must be z"):
        read_curve(write_file("bias x\n1.1 0\n1.5 1\n"), None, "bias table")


def test_dropped_trailing_zero_is_not_truncation(write_file):
    content = format_rows(Z[:7], [0.125] * 6 + [0.12]).rstrip()
    assert read_curve(write_file(content), None, "n(z) table")[1][-1] == 0.12


def test_row_limit_is_stated(write_file):
    for content in ("0.5 1\n" * 1_000_001, {"nz": np.zeros((2, 1_000_001))}):
        with pytest.raises(lj.InputError, match="limit of 1,000,000 rows"):
            read_curve(write_file(content), None, "n(z) table")


REDSHIFTS, VALUES, ERRORS = RATES.T
SURVEYS = ["BOSS DR12", "6dFGS", "Blake et al. 2012"]
VALID_RATE_TABLES = {
    "swapped": format_rows(REDSHIFTS, ERRORS, VALUES, header="z error fs8"),
    "comment header": format_rows(VALUES, REDSHIFTS, ERRORS, header="# Data: f sigma8, z, error"),
    "spaced name": format_rows(REDSHIFTS, ERRORS, VALUES, header="Redshift Sigma f sigma8"),
    "unknown names": format_rows(*RATES.T, header="x y dy"),
    "variance": format_rows(REDSHIFTS, VALUES, ERRORS**2, header="z fs8 variance"),
    "extra columns": format_rows([2017] * 3, *RATES.T, VALUES, header="year z_eff fs8 e_fs8 b"),
    "other errors": format_rows(
        *RATES.T, VALUES, SURVEYS, delimiter=",", header="z,fs8,err,z_err,status"
    ),
    "trailing text": format_rows(*RATES.T, SURVEYS),
    "trailing text with header": format_rows(
        REDSHIFTS, ERRORS, VALUES, SURVEYS, header="z err fs8 reference"
    ),
    "leading text": format_rows(["BOSS DR12", "6dFGS", "eBOSS DR16 QSO"], *RATES.T),
    "leading text with tabs": format_rows(SURVEYS, *RATES.T, delimiter="\t"),
    "number sign in a label": format_rows(["run #1"] * 3, *RATES.T, delimiter=","),
    "plus-minus": format_rows(REDSHIFTS, VALUES, "±±±", ERRORS),
    "pandas default header": pd.DataFrame(RATES).to_csv(index=False),
    "pandas default header and index": pd.DataFrame(RATES).to_csv(),
}


@pytest.mark.parametrize("content", VALID_RATE_TABLES.values(), ids=VALID_RATE_TABLES)
def test_fsigma8_table_is_read(content, write_file):
    rates = read_growth_rates(write_file(content), None)
    assert_allclose([rates.z, rates.values, np.sqrt(np.diag(rates.covariance))], RATES.T)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("0.1 n/a n/a\n" + format_rows(*RATES.T), "Line 1 .* 'n/a'"),
        ("z,fs8,error\n1,n/a,n/a\n" + format_rows(*RATES.T, delimiter=","), "Line 2 .* 'n/a'"),
        (format_rows(REDSHIFTS, ERRORS, VALUES), "exceeds f sigma8"),
        (format_rows(REDSHIFTS, VALUES, [2017] * 3, header="z fs8 year"), "exceeds f sigma8"),
        (format_rows(*RATES.T, ERRORS, header="z fs8 stat sys"), "several columns for the error"),
        (format_rows(REDSHIFTS, VALUES, [9] * 3, header="z fs8 error (%)"), "absolute errors"),
        (format_rows(REDSHIFTS, ["n/a"] * 3, VALUES, ERRORS), "Line 1 .* 'n/a' in column 2"),
        (format_rows(range(3), *RATES.T), "4 numeric columns"),
        (format_rows(ERRORS, VALUES, REDSHIFTS, header="a b z"), "not in the order"),
    ],
)
def test_ambiguous_fsigma8_table_is_rejected(content, message, write_file):
    with pytest.raises(lj.InputError, match=message):
        read_growth_rates(write_file(content), None)


@pytest.mark.parametrize(
    "content",
    [
        format_rows(*COVARIANCE),
        pd.DataFrame(COVARIANCE).to_csv(),
        pd.DataFrame(COVARIANCE).to_csv(index=False),
        pd.DataFrame(COVARIANCE).to_csv(header=False),
        pd.DataFrame(COVARIANCE, SURVEYS, SURVEYS).to_csv(sep=";"),
    ],
)
def test_fsigma8_covariance_is_read(content, write_file):
    rates = read_growth_rates(
        write_file(format_rows(REDSHIFTS, VALUES)), write_file(content, "cov.txt")
    )
    assert_allclose(rates.covariance, COVARIANCE)


@pytest.mark.parametrize("column_count", [2, 3])
@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (CORRELATION, "correlation matrix"),
        (np.linalg.inv(COVARIANCE), "inverse covariance"),
        (COVARIANCE[:2, :2], "2 x 2, but must be 3 x 3"),
    ],
)
def test_other_matrices_are_rejected_as_covariance(matrix, message, column_count, write_file):
    values = write_file(format_rows(*RATES.T[:column_count]))
    with pytest.raises(lj.InputError, match=message):
        read_growth_rates(values, write_file(format_rows(*matrix), "cov.txt"))


@pytest.mark.parametrize(
    "content", ["4 1\n1 9\n", "# b a\n9 1\n1 4\n", "b,9,1\na,1,4\n", ",B,A\na,1,4\nb,9,1\n"]
)
def test_labelled_matrix_is_put_in_the_order_of_the_parameters(content, write_file):
    assert_allclose(read_matrix(write_file(content), "matrix", 2, ["a", "b"]), [[4, 1], [1, 9]])


def test_prior_covariance_with_other_labels_is_rejected(small_config, write_file):
    prior = {
        "parameters": ["lens_dz", "source_dz"],
        "mean": [0, 0],
        "covariance": str(write_file("source_dz,source_m\n1e-4,0\n0,4e-4\n")),
    }
    with pytest.raises(lj.InputError, match="is labelled source_dz, source_m"):
        lj.Analysis.from_dict(merged(small_config, {"multivariate_normal": [prior]}))


METADATA = [
    "zmin: 0.0\nzmax: 3.0",
    "z_min: 0.2",
    "z_min:0.2",
    "zmin 0.2",
    "zmin, 0.2",
    "zmin\t0.2",
    "zmin = 0.2",
    "zmax= 3",
    "zmax =3",
    "zmax inf",
    "zmax: None",
    "zmin 0.1 0.3",
    "zmin 0.0 zmax 3.0",
    "mean z 0.7",
    "0.7 z_mean",
    "z_eff 0.7",
    "cut: zmin only",
    "sorted: ascending z",
    "version: 2, z: mid",
]


@pytest.mark.parametrize("metadata", METADATA)
@pytest.mark.parametrize("extra_count", [0, 1, 2])
def test_metadata_comment_is_not_a_header(metadata, extra_count, tmp_path):
    path, extra, extra_names = (
        tmp_path / "nz.txt",
        [OTHER_NZ] * extra_count,
        " a b"[: 2 * extra_count],
    )
    for header, columns, column in [
        (metadata, [Z, NZ], 2),
        (f"z nz{extra_names}\n{metadata}", [Z, NZ], "nz"),
        (f"{metadata}\nnz z{extra_names}\n{metadata}", [NZ, Z], "nz"),
    ]:
        np.savetxt(path, np.transpose(columns + extra), header=header)
        assert_allclose(read_curve(path, column, "n(z) table"), [Z, NZ])


@pytest.mark.parametrize("preamble", ["zmin,0.2", "zmin: 0.0\nzmax: 3.0", "z,n\n# zmin fixed"])
def test_metadata_above_a_csv_table_is_not_a_header(preamble, write_file):
    content = format_rows(Z, NZ, delimiter=",", header=preamble)
    assert_allclose(read_curve(write_file(content), None, "n(z) table"), [Z, NZ])


@pytest.mark.parametrize("description", ["n(z) table", "kernel table", "bias table"])
@pytest.mark.parametrize("step", [0.01, 0.05, 0.1, 0.2, 0.5])
def test_default_header_of_pandas_is_never_read_as_a_point(description, step, write_file):
    for offset, scale, delimiter in product([0, 0.5, 1, 2], [0.2, 0.45, 1], ", "):
        z = step * (offset + np.arange(30))
        nz = z**2 * np.exp(-((z / scale) ** 1.5))
        values = 1 + scale * z if description == "bias table" else nz / np.trapezoid(nz, z)
        path = write_file(pd.DataFrame(np.c_[z, values]).to_csv(index=False, sep=delimiter))
        if offset == 0:
            assert_allclose(read_curve(path, None, description), [z, values])
        else:
            with pytest.raises(lj.InputError, match="may be either"):
                read_curve(path, None, description)


@pytest.mark.parametrize("start", ["0.0 1.0", "0.0 1", "z nz\n0 1", "# z nz\n0 1"])
def test_first_point_at_0_and_1_is_read(start, write_file):
    path = write_file(f"{start}\n0.5 0.6\n1 0.3\n")
    assert_allclose(read_curve(path, None, "n(z) table"), [[0, 0.5, 1], [1, 0.6, 0.3]])


def test_default_header_of_pandas_below_a_comment_header_is_rejected(write_file):
    content = "# z,nz\n" + pd.DataFrame(np.c_[Z, NZ]).to_csv(index=False)
    with pytest.raises(lj.InputError, match="may be either"):
        read_curve(write_file(content), None, "n(z) table")


UNEQUAL_BINS = {"z_low": LOW**2, "z_mid": (LOW**2 + HIGH**2) / 2, "z_high": HIGH**2}


@pytest.mark.parametrize(
    "header",
    ["z_low z_mid z_high counts", "z_low z_mid z_high BIN1", "z_low z_mid n", "z_mid counts"],
)
def test_unequal_bins_are_samples_only_if_named_as_a_density(header, write_file):
    *coordinate_names, _ = header.split()
    columns = [*(UNEQUAL_BINS[name] for name in coordinate_names), NZ]
    with pytest.raises(lj.InputError, match="unequal width"):
        read_curve(write_file(format_rows(*columns, header=header)), None, "n(z) table")
    path = write_file(format_rows(*columns, header=" ".join([*coordinate_names, "dndz"])))
    assert_allclose(read_curve(path, None, "n(z) table"), [UNEQUAL_BINS["z_mid"], NZ])


@pytest.mark.parametrize(
    ("error_names", "columns"),
    [
        ("sigma_stat sigma_tot", [0.6 * ERRORS, ERRORS]),
        ("stat total", [0.6 * ERRORS, ERRORS]),
        ("sigma_total sigma_sys", [ERRORS, 0.8 * ERRORS]),
        ("stat sys stat+sys", [0.6 * ERRORS, 0.8 * ERRORS, ERRORS]),
        ("error (stat) error (total)", [0.6 * ERRORS, ERRORS]),
        ("sigma total_error", [0.6 * ERRORS, ERRORS]),
        ("err_stat var_tot", [0.6 * ERRORS, ERRORS**2]),
        ("error N_total", [ERRORS, [900] * 3]),
    ],
)
def test_total_fsigma8_error_is_used(error_names, columns, write_file):
    content = format_rows(REDSHIFTS, VALUES, *columns, header=f"z fs8 {error_names}")
    assert_allclose(np.diag(read_growth_rates(write_file(content), None).covariance), ERRORS**2)


@pytest.mark.parametrize(
    ("error_names", "message"),
    [
        ("sigma_stat full", "no total error.*'sigma_stat'"),
        ("sigma sigma_theory", "no total error.*'sigma_theory'"),
        ("err_up down", "no total error.*'err_up'"),
        ("error total", "several columns.*'total'"),
        ("total stat", "'total'.* is below"),
    ],
)
def test_partial_fsigma8_error_is_rejected(error_names, message, write_file):
    content = format_rows(*RATES.T, 2 * ERRORS, header=f"z fs8 {error_names}")
    with pytest.raises(lj.InputError, match=message):
        read_growth_rates(write_file(content), None)
