"""Run the benchmarks: `python benchmarks/run.py [SUITE ...] [-k TEXT] [--write]`."""

import argparse
import importlib
import re
import sys
import warnings
from pathlib import Path

from harness import Result, run

HERE = Path(__file__).parent
PAGE = HERE.parent / "docs" / "benchmarks.md"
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


def main() -> int:
    known = sorted(path.stem for path in (HERE / "suites").glob("*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(known)}; all by default"
    )
    parser.add_argument("-k", default="", metavar="TEXT", help="only the cases whose name holds this")
    parser.add_argument(
        "--write", action="store_true", help="replace the suites' tables in docs/benchmarks.md"
    )
    options = parser.parse_args()
    if options.write and options.k:
        parser.error("--write replaces whole tables, so it does not go with -k")
    warnings.simplefilter("ignore")
    differs = False
    for suite in options.suites or known:
        print(f"\n## {suite}\n\n{HEADER}", flush=True)
        rows = []
        for case in importlib.import_module(f"suites.{suite}").cases():
            if options.k in case.name:
                rows.append(row(run(case)))
                print(rows[-1], flush=True)
        differs |= any("DIFFERS" in line for line in rows)
        if options.write:
            before, _, after = re.split(
                rf"(?s)(<!-- {suite} -->.*?<!-- end -->)", PAGE.read_text(), maxsplit=1
            )
            PAGE.write_text(
                "\n".join([f"{before}<!-- {suite} -->\n", HEADER, *rows, f"\n<!-- end -->{after}"])
            )
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
