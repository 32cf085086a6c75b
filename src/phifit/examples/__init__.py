"""Small data sets to try phifit on. All are synthetic but `lecture`, from Jae H. Choi's 2020 lecture."""

from pathlib import Path

from phifit.errors import DataError, suggestion


def example(name: str) -> Path:
    """The path of a bundled CSV file.

    - `lecture`: x and y; 13 points near a line, and two outliers.
    - `calibration`: concentration and signal; a gentle curve with two bad readings.
    - `assay`: response by dose for two drugs, in triplicate and with a dose of 0.
    - `houses`: price by area, age, district and date of sale, with spread that grows with area.
    - `river`: flow by date, every other day of a year, with a spring flood.
    - `wages`: hourly wage by years of education and experience, union membership and industry.

    Examples:
        >>> example("lecture").name
        'lecture.csv'
    """
    paths = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.csv"))}
    if name not in paths:
        raise DataError(
            "unknown_example", f'There is no example "{name}". {suggestion(name, paths, "examples")}'
        )
    return paths[name]
