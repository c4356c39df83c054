"""YAML configs and cuts files: scalar syntax, size limits, and writing."""

import pytest
import yaml

import limberjax as lj
from limberjax.config.schema import Config
from limberjax.data.files import read_yaml
from limberjax.data.yaml_text import format_yaml, parse_yaml

CONFIG = """\
data: {sacc: data.fits, cuts: [{ell: [030, 2_000]}]}
model: {linear: Emulator, fit_b_modes: no}
tracers:
  lens0: &lens {rsd: yes, beam: On}
  lens1: {<<: *lens, rsd: off}
parameters: {A_s: 2e-9, w0: -.9, h: .67e0, n_s: '0.96', Omega_m: {uniform: [1e-1, 5E-1]}}
"""


@pytest.fixture
def read_config(tmp_path):
    def read_text(text, encoding="utf-8"):
        (tmp_path / "config.yaml").write_bytes(text.encode(encoding))
        return read_yaml(tmp_path / "config.yaml", "config", Config)

    return read_text


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_scalars_have_their_decimal_and_boolean_values(encoding, line_end, read_config):
    config = read_config(CONFIG.replace("\n", line_end), encoding)
    assert config.data.cuts[0].ell == (30, 2000)
    values = [config.parameters[name] for name in ("A_s", "w0", "h", "n_s")]
    assert values == [2e-9, -0.9, 0.67, 0.96]
    assert config.parameters["Omega_m"].uniform == (0.1, 0.5)
    assert config.model.fit_b_modes is False
    flags = [(tracer.rsd, tracer.beam) for tracer in config.tracers.values()]
    assert flags == [(True, True), (False, True)]


def test_duplicate_key_beside_a_merge_key_is_rejected(read_config):
    with pytest.raises(lj.InputError, match=r"'rsd' is given twice \(line 5\)"):
        read_config(CONFIG.replace("rsd: off", "rsd: off, rsd: on"))


def build_nested_aliases(depth):
    levels = [f"  a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]" for i in range(1, depth)]
    return "\n".join(["parameters:", f"  a0: &a0 [{', '.join('x' * 9)}]", *levels])


@pytest.mark.parametrize(
    "text", [build_nested_aliases(6), build_nested_aliases(30), "data: &cycle [*cycle]"]
)
def test_expanded_size_is_limited(text, read_config):
    with pytest.raises(lj.InputError, match="limit of 100,000 keys and values"):
        read_config(text)


@pytest.mark.parametrize(
    "text",
    [
        build_nested_aliases(4),
        f"data: [{'1, ' * 1000}]",
        f"model: {{linear: {'x' * 10_000}}}",
        f"data: {'[' * 600}",
    ],
    ids=["aliases", "many errors", "long value", "deep nesting"],
)
def test_error_messages_are_short(text, read_config):
    with pytest.raises(lj.InputError) as error:
        read_config(text)
    assert len(str(error.value)) < 2000


def test_formatted_yaml_has_the_same_values_in_yaml_1_1_and_1_2():
    bounds = [2e-9, 1e22, float("inf")]
    names = ["no", "On", "lens?", "*", "a: b", "1:30", "030", "1e3", "", "é", "/a b" * 60]
    document = {"z": bounds, "a": {"bounds": bounds, "names": names, "flag": True}}
    text = format_yaml(document)
    for parsed in (parse_yaml(text.encode()), yaml.safe_load(text)):
        assert parsed == document
        assert list(parsed) == ["z", "a"]
    assert "&" not in text
    assert "bounds: [2.0e-09, 1.0e+22, .inf]" in text
