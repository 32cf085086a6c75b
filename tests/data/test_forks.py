"""Polars' threads are known by their names, which a new version of it may change."""

import subprocess
import sys

import pytest

SCRIPT = """
import os, polars as pl
from phifit.forks import polars_works

frame = pl.DataFrame({{"x": [2, 1]}})
{work}
os._exit(int(polars_works()) if os.fork() == 0 else os.waitstatus_to_exitcode(os.wait()[1]) + 10)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists a process's threads")
@pytest.mark.parametrize(
    ("work", "works"),
    [("", True), ("frame.sort('x')", False), ("frame.lazy().sum().collect(engine='streaming')", False)],
)
def test_a_child_keeps_polars_only_if_its_threads_had_not_started(work, works):
    assert subprocess.run([sys.executable, "-c", SCRIPT.format(work=work)]).returncode == 10 + works
