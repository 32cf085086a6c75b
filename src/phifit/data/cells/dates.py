"""Dates and times as people write them, in days."""

import datetime
import re

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_EPOCH = datetime.date(1970, 1, 1).toordinal()
_SECOND, _DAY = 10**9, 86_400 * 10**9
#: Two-digit years below this are in the 2000s, as in POSIX.
_PIVOT_YEAR = 69

_CLOCK = (
    r"(?P<hour>\d{1,2}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d|60)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"(?:\s?(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"\s?(?P<zone>(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone_hour>\d\d)(?::?(?P<zone_minute>\d\d))?)?)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\s)?"
_FIELD = r"(\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_DATE = re.compile(
    rf"{_WEEKDAY}{_FIELD}([-/.]|[.,]?\s){_FIELD}([-/.]|[.,]?\s)(\d{{1,4}})(?:(?:t|,?\s+){_CLOCK}{_ZONE})?",
    re.IGNORECASE,
)
_MONTH = "|".join(_MONTH_NUMBERS)
_YEAR = r"(?:19|20)\d\d"
_FULL_YEAR = re.compile(r"\d{4}")
#: Other spellings, and how to write each as `_DATE` reads it. A month stands for its first day.
_RESPELLINGS = [
    (re.compile(pattern, re.IGNORECASE), spelling)
    for pattern, spelling in (
        (rf"({_YEAR})[-/ ](0[1-9]|1[0-2]|{_MONTH})", r"\1-\2-01"),
        (rf"(?:(0[1-9]|1[0-2])[-/]|([1-9])/|({_MONTH})\.?[-/ ]?)({_YEAR})", r"\4-\1\2\3-01"),
        (rf"(\d\d)({_MONTH})(\d{{4}})(?:[: ](.+))?", r"\3-\2-\1 \4"),
        (rf"({_YEAR})(\d\d)(\d\d)(?:[t_ ](\d\d):?(\d\d):?(\d\d.*))", r"\1-\2-\3 \4:\5:\6"),
        (rf"({_YEAR})(\d\d)(\d\d)", r"\1-\2-\3"),
        (rf"{_WEEKDAY}({_MONTH}) +(\d\d?) ([\d:]{{8}}(?: utc| gmt)?) (\d{{4}})", r"\4-\1-\2 \3"),
    )
]
#: Plainly a date, but without a year, or with a month or a zone in words that vary.
PARTIAL_DATE = re.compile(
    rf"\d\d?[- ](?:{_MONTH})|(?:{_MONTH})[- ]\d\d?|\d\d?\.?[- ][^\W\d]{{3,10}}\.?[- ]{_YEAR}"
    rf"|\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}[t, ]+\d\d?[:.]\d\d.{{0,40}}",
    re.IGNORECASE,
)
_TIME = re.compile(
    r"(?:(?P<days>\d{1,5}) days?,? |(?P<minus>-)?(?:(?=\d{3,9}:\d\d:)(?P<hundreds>\d+?)(?=\d\d:))?)" + _CLOCK,
    re.IGNORECASE,
)
_MINUTES = re.compile(r"[0-5]\d:[0-5]\d[.,]\d+")


def read_date(text: str, order: str) -> float | None:
    """Days since 1970 in UTC, if `text` is a date. `order` counts only where the text leaves it open.

    >>> read_date("02/01/1970 12:00", "dmy"), read_date("Feb 1, 1970", "dmy"), read_date("13/13/1970", "dmy")
    (1.5, 31.0, None)
    """
    match = _DATE.fullmatch(text) or _DATE.fullmatch(_respelt(text))
    if match is None or (day := _day(match, order)) is None:
        return None
    if match["hour"] is None:
        return float(day)
    if int(match["hour"]) > 24 or (time := _nanoseconds(match)) is None:
        return None
    if match["sign"]:
        time -= (
            int(match["sign"] + "60")
            * (int(match["zone_hour"]) * 60 + int(match["zone_minute"] or 0))
            * _SECOND
        )
    days, time = divmod(time, _DAY)
    return day + days + time / _DAY


def is_zoned(text: str) -> bool:
    """Whether `text` is a date with a time zone."""
    match = _DATE.fullmatch(text) or _DATE.fullmatch(_respelt(text))
    return bool(match and match["zone"])


def read_time(text: str, _: str = "") -> float | None:
    """A time of day or a duration, in days. With a fraction, two fields are minutes and seconds.

    >>> read_time("6:00 PM"), read_time("120:00:00"), read_time("2 days 06:00:00"), read_time("22:30.0")
    (0.75, 5.0, 2.25, 0.015625)
    """
    match = _TIME.fullmatch("0:" + text if _MINUTES.fullmatch(text) else text)
    if match is None or (time := _nanoseconds(match)) is None:
        return None
    time += (24 * int(match["days"] or 0) + 100 * int(match["hundreds"] or 0)) * 3600 * _SECOND
    return (-time if match["minus"] else time) / _DAY


def _respelt(text: str) -> str:
    for pattern, spelling in _RESPELLINGS if _FULL_YEAR.search(text) else ():
        if match := pattern.fullmatch(text):
            return match.expand(spelling).strip()
    return ""


def _day(match: re.Match[str], order: str) -> int | None:
    first, mark, second, other_mark, third = match.groups()[:5]
    if first.isalpha():
        order = "mdy"
    elif second.isalpha():
        order = "ymd" if len(first) == 4 else "dmy"
    elif mark != other_mark or mark == " " or (mark == "." and len(first + second + third) < 6):
        return None  # three numbers, or a version
    elif len(first) == 4:
        order = "ymd"
    fields = dict(zip(order, (first, second, third), strict=True))
    if len(fields["y"]) not in (2, 4) or len(fields["d"]) > 2:
        return None
    try:
        year, month = int(fields["y"]), _MONTH_NUMBERS.get(fields["m"].lower()) or int(fields["m"])
        if len(fields["y"]) == 2:
            year += 2000 if year < _PIVOT_YEAR else 1900
        return datetime.date(year, month, int(fields["d"])).toordinal() - _EPOCH
    except ValueError:
        return None


def _nanoseconds(match: re.Match[str]) -> int | None:
    hour = int(match["hour"])
    if match["half"]:
        if not 1 <= hour <= 12:
            return None
        hour = hour % 12 + 12 * (match["half"].lower() == "p")
    seconds = (hour * 60 + int(match["minute"])) * 60 + int(match["second"] or 0)
    return seconds * _SECOND + int((match["fraction"] or "").ljust(9, "0"))
