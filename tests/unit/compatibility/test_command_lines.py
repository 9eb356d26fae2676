"""What users' scripts say to `npuserve` and to Helm."""

import shlex
import subprocess

import click
import yaml

from hack.common import ROOT
from hack.tools import tool
from npuserve.cli import main
from tests.unit.compatibility.frozen import frozen


@frozen("commands.txt")
def test_every_command_line_is_still_understood(path, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (tmp_path / "folder").mkdir()
    monkeypatch.chdir(tmp_path)
    for _, name, *arguments in map(shlex.split, path.read_text().splitlines()):
        main.get_command(click.Context(main), name).make_context(name, arguments)


@frozen("flags.yaml")
def test_every_command_keeps_its_flags(path):
    for name, flags in yaml.safe_load(path.read_text()).items():
        command = main.get_command(click.Context(main), name)
        assert set(flags) <= {flag for parameter in command.params for flag in parameter.opts}


@frozen("values.yaml")
def test_the_chart_takes_the_values(path):
    command = [tool("helm"), "template", ROOT / "charts/npuserve", "--values", path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
