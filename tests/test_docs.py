"""The examples in the manual run as they stand, on a small `data.fits` and its `config.yaml`."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from shared_data import REPOSITORY, merged

from limberjax import cli
from limberjax.config.schema import Config

FENCED = re.compile(r"```(python|sh|yaml|)\n(.*?)```\n", re.DOTALL)
PAGES = {
    page.name: FENCED.findall(page.read_text("utf-8"))
    for page in [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
    if page.name not in ("index.md", "api.md")
}


def run_command(line):
    program, *arguments = shlex.split(line, comments=True)
    if program == "limberjax":
        assert not cli.app(arguments, standalone_mode=False), line
    elif program != "pip":  # CI is the test of those lines
        subprocess.run([Path(sys.executable).with_name(program), *arguments], check=True)


@pytest.mark.parametrize("page", [page for page, blocks in PAGES.items() if blocks])
def test_examples_run(page, small_sacc, small_config, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for commands in (cli.forecasting, cli.preparing, cli.sampling):
        monkeypatch.setattr(commands, "use_compile_cache", lambda: None)
    small_sacc.save_fits("data.fits")
    Path("config.yaml").write_text(yaml.safe_dump(small_config))
    namespace = {"__name__": __name__}
    for language, text in PAGES[page]:
        if named := re.match(r"# (\S+\.(yaml|py))\n", text):
            Path(named[1]).write_text(text)
        elif language == "python":
            exec(text, namespace)
        elif language == "sh":
            for line in text.splitlines():
                run_command(line)
        else:
            assert language == "yaml"
            Config.model_validate(merged(small_config, yaml.safe_load(text)))
