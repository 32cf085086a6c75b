"""Running exported equations: in Python, on SQLite and PostgreSQL, and by a spreadsheet evaluator."""

import getpass
import io
import math
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from decimal import ROUND_DOWN, Context
from pathlib import Path

import formulas
import numpy as np
import pytest


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def in_python(equation, data):
    scope = {}
    exec(equation, scope)
    return scope["predict"](data)


def in_sqlite(equation, columns):
    """`columns` maps each name to a list of numbers or texts."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE t ({','.join(map(quoted, columns))})")
        rows = zip(*columns.values(), strict=True)
        database.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(columns))})", rows)
        return np.array(database.execute(f"SELECT {equation} FROM t").fetchall(), float).squeeze()


def in_excel(equation, cells):
    """`cells` holds the values of column A, of column B, and so on. Numbers keep Excel's 15 digits."""
    cut = Context(15, ROUND_DOWN).create_decimal
    text = re.sub(r"\d+\.\d+(E[-+]\d+)?", lambda match: str(cut(match[0])), equation)
    function = formulas.Parser().ast(text)[1].compile()
    rows = zip(*(cells[ord(cell[0]) - ord("A")] for cell in function.inputs), strict=True)
    values = [np.asarray(function(*row), object).item() for row in rows]
    return np.array([value if isinstance(value, float | int) else math.nan for value in values])


@contextmanager
def postgresql():
    """A function that runs an equation on a server of its own. It takes names → (SQL type, values)."""
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    if not any(found):
        pytest.skip("PostgreSQL's server programs are not installed")
    programs = Path(next(filter(None, found))).resolve().parent
    user = "nobody" if os.geteuid() == 0 else getpass.getuser()  # The server refuses to run as root.
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with tempfile.TemporaryDirectory() as folder:
        shutil.chown(folder, user)

        def run(program, *arguments, script=None):
            done = subprocess.run(
                [programs / program, *arguments],
                input=script,
                capture_output=True,
                text=True,
                cwd=folder,
                user=user,
                env={"PGTZ": "Asia/Kolkata", "PGCLIENTENCODING": "UTF8", "LC_ALL": "C"},
                timeout=120,
            )
            assert done.returncode == 0, done.stderr
            return done.stdout

        def evaluate(equation, columns):
            arrays = (
                f"CAST(ARRAY[{','.join(map(_literal, x))}] AS {kind}[])" for kind, x in columns.values()
            )
            table = f"UNNEST({', '.join(arrays)}) AS t({','.join(map(quoted, columns))})"
            options = f"-X -At -F, -P null=nan -v ON_ERROR_STOP=1 -h 127.0.0.1 -p {port} -U tester postgres"
            output = run("psql", *options.split(), script=f"SELECT {equation} FROM {table};")
            return np.loadtxt(io.StringIO(output), delimiter=",")

        run("initdb", *"-D data -U tester -A trust -E UTF8 --no-sync".split())  # noqa: SIM905
        settings = f"-h 127.0.0.1 -p {port} -k '' -F -c jit=off"
        run("pg_ctl", "-D", "data", "-l", "log", "-o", settings, "-w", "start")
        try:
            yield evaluate
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "-w", "stop")


def _literal(value):
    return "NULL" if value is None else "'" + str(value).replace("'", "''") + "'"
