"""Run the benchmarks: `python benchmarks/run.py [SUITE ...] [-k TEXT] [--write]`."""

import argparse
import importlib
import re
import sys
import warnings
from pathlib import Path

from harness import Result, run

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmark-tables.md"
TITLE = """# Benchmark tables

`python benchmarks/run.py --write` writes this page. [Benchmarks](benchmarks.md) explains the columns.
"""
HEADER = (
    "| Work | phifit | Peak MB | Fastest peer | Ratio | Target | Other peers |\n|---|--:|--:|---|--:|--:|---|"
)


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"


def row(result: Result) -> str:
    ranked = sorted(result.peers.items(), key=lambda item: item[1])
    others = [f"{name} {seconds / result.seconds:.3g}×" for name, seconds in ranked[1:]]
    others += [f"{name}: {why}" for name, why in result.excluded.items()]
    others += [f"ours is {result.seconds / result.read:.2g} reads of the data"] if result.read else []
    fastest, ratio = "none", ""
    if ranked:
        name, seconds = ranked[0]
        fastest, ratio = f"{name}, {duration(seconds)}", f"{seconds / result.seconds:.3g}×"
        ratio += "" if seconds / result.seconds >= result.target else " (missed)"
    cells = [result.name, duration(result.seconds), f"{result.megabytes:.0f}", fastest, ratio]
    return "| " + " | ".join([*cells, f"{result.target:.3g}×", "; ".join(others)]) + " |"


def write(suite: str, section: str) -> None:
    """Replace one suite's section of the page."""
    sections = dict(re.findall(r"(?ms)^## (\w+)\n\n(.*?)\n(?=\n## |\Z)", PAGE.read_text())) | {suite: section}
    PAGE.write_text(TITLE + "".join(f"\n## {name}\n\n{text}\n" for name, text in sorted(sections.items())))


def main() -> int:
    known = sorted(path.stem for path in (HERE / "suites").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; all by default"
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="only the cases whose name holds this")
    parser.add_argument("--write", action="store_true", help=f"replace the suites' tables in {PAGE.name}")
    options = parser.parse_args()
    if options.write and options.k:
        parser.error("--write replaces whole tables, so it does not go with -k")
    warnings.simplefilter("ignore")
    differs = False
    for suite in options.suites or known:
        print(f"\n## {suite}\n\n{HEADER}", flush=True)
        module, rows = importlib.import_module(f"suites.{suite}"), []
        for case in module.cases():
            if options.k in case.name:
                rows.append(row(run(case)))
                print(rows[-1], flush=True)
        differs |= any("DIFFERS" in line for line in rows)
        if options.write:
            write(suite, "\n".join([module.__doc__.strip(), "", HEADER, *rows]))
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
