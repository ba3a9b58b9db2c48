import sys
from subprocess import CompletedProcess

import pytest

from rankscope_cli.main import main
from tests.unit.cli.page import ui

__all__ = ["rankscope", "ui"]


@pytest.fixture
def rankscope(monkeypatch, capsys, tmp_path):
    """Runs the command in this process, in an empty folder and with no cluster."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)

    def run(*args):
        monkeypatch.setattr(sys, "argv", ["rankscope", *map(str, args)])
        with pytest.raises(SystemExit) as ending:
            main()
        out, err = capsys.readouterr()
        return CompletedProcess(args, ending.value.code, out, err)

    return run
