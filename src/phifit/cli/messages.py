"""The library's advice, in the words of the command line."""

import re
import sys

from phifit.notes import Note, Option

# TRANSITIONAL
_OPTIONS = (
    "loss|se|solver|cluster|weights|counts|strength|bandwidth|scale|kernel|by|seed|threads|step|iterations|"
    "efficiency|header|encoding|level"
)
_RESPELLINGS = [
    (r"phifit\.read\(path, \w+=.*?\) or (?=--)|\w+= \((--\w+)\)", r"\1"),
    (r"\bHuber\((scale=\"\w+\")\)", r"\1"),
    (r"\bsolver=GradientDescent\(.*?\)", "--solver gd --step NUMBER --iterations N"),
    (r"\bpenalty=Lasso\(\)", "--penalty lasso"),
    (r"\bstandardize=True\b", "--standardize"),
    (r"\bse=None\b", "--se none"),
    (r'\bkind="(confidence|prediction)"', r"--interval \1"),
    (r'\bkind="([\w-]+)"', r"--plot-kind \1"),
    (r"\bfit_quantiles\(formula, data, \[([\d.]+), ([\d.]+)\]\)", r"phifit fit --quantiles \1,\2"),
    (rf'(?<![^ (])({_OPTIONS})=(?:"([\w.]+)"|(\d[\d.e+-]*))', r"--\1 \2\3"),
    (rf"(?<![^ (])({_OPTIONS})=(?=[ ,.:]|$)", r"--\1"),
    (r"\boutliers\(\) lists the rows", "that lists the rows"),
    (r"\binverse\(\)", "--inverse"),
]


def reworded(message: str) -> str:
    """The message, with each option as it is typed in a shell.

    >>> reworded(Note("advice", "Use ", Option("se", "HC3"), " or ", Option("cluster"), "."))
    'Use --se HC3 or --cluster.'
    """
    message = message.worded(_spelt) if isinstance(message, Note) else message
    if "=" in message or "(" in message:
        for pattern, spelling in _RESPELLINGS:
            message = re.sub(pattern, spelling, message)
    return message


def _spelt(option: Option) -> str:
    flag, value = "--" + option.name.replace("_", "-"), option.value
    if value is None or value is True:
        return flag
    return f"{flag} {value}" if re.fullmatch(r"\w[\w.,+-]*", str(value)) else f'{flag} "{value}"'


def tell(message: str) -> None:
    """Say something on standard error. Control characters, which came from a file, are shown escaped."""
    from phifit.display.formatting import plain

    print(*map(plain, reworded(message).split("\n")), sep="\n", file=sys.stderr)
