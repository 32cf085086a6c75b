"""Polars' threads are known by their names, which a new version of it may change."""

import subprocess
import sys

import polars as pl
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
    [
        ("", True),
        # On one core the new threads have not run by the fork, and so have no names yet.
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); pl.thread_pool_size()", False),
        ("frame.lazy().sum().collect(engine='streaming')", False),
        ("pl.scan_parquet('data.parquet').collect_schema()", False),
    ],
)
def test_a_child_keeps_polars_only_if_its_threads_had_not_started(work, works, tmp_path):
    pl.DataFrame({"x": [1]}).write_parquet(tmp_path / "data.parquet")
    done = subprocess.run([sys.executable, "-c", SCRIPT.format(work=work)], cwd=tmp_path)
    assert done.returncode == 10 + works
