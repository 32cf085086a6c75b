"""The command line, run in this process, in an empty folder."""

import sys
from types import SimpleNamespace

import pytest

from phifit.cli import main


@pytest.fixture
def run(capfd, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("gc.set_threshold", lambda *_: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("sys.unraisablehook", sys.unraisablehook)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["phifit", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        sys.stdout.flush()
        out, err = capfd.readouterr()
        assert ended.value.code == code, err
        return SimpleNamespace(out=out, err=err)

    return run
