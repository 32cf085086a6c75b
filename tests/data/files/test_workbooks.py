"""Workbooks: durations, formulas, cells far from the table, and the choice of a sheet."""

import datetime as dt
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pytest
import xlsxwriter
import xlwt
from numpy.testing import assert_allclose

import phifit
from phifit.errors import DataError

LINE = [["x", "y"], *([k, 1 + 2 * k] for k in range(6))]
README = [["Read me"], ["The loads were measured in March, by hand."], ["x", "the load, in newtons"]]
pytestmark = pytest.mark.filterwarnings("ignore::phifit.PhifitWarning")


def column(path, name):
    source = phifit.read(path).select([name])
    return source.sweep(lambda chunk: chunk.columns[name].tolist()), source.types[name].kind


def xlsx(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def ods(path, rows):
    """`rows` is the XML below a header that names the column t."""
    spaces = " ".join(
        f'xmlns:{part}="urn:oasis:names:tc:opendocument:xmlns:{part}:1.0"'
        for part in ("office", "table", "text")
    )
    header = '<table:table-cell office:value-type="string"><text:p>t</text:p></table:table-cell>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        archive.writestr(
            "content.xml",
            f'<office:document-content {spaces}><office:body><office:spreadsheet><table:table table:name="a">'
            f"<table:table-row>{header}</table:table-row>{rows}"
            "</table:table></office:spreadsheet></office:body></office:document-content>",
        )
    return path


def ods_row(attributes, repeats=1):
    cell = f"<table:table-cell {attributes}/>"
    return f'<table:table-row table:number-rows-repeated="{repeats}">{cell}</table:table-row>'


def command(*words):
    return subprocess.run([sys.executable, "-m", "phifit", *map(str, words)], capture_output=True, text=True)


@pytest.mark.parametrize("from_1904", [False, True])
@pytest.mark.parametrize(
    ("style", "days"),
    [
        ("[h]:mm", [400 / 24, 59.5, 60.5, 2000 / 24, 5000.25]),
        ("[h]:mm:ss", [-0.25, -30.5, 0, 0.125]),
        ("[mm]:ss.0", [1.5 / 86400, 2]),
        ("h:mm", [0, 0.25, 0.75]),
        ("h:mm", [-0.25, -1.5, 0.5, 1, 1.25, 70.5]),
    ],
)
def test_durations_are_days_in_either_calendar(tmp_path, from_1904, style, days):
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": from_1904}) as book:
        sheet = book.add_worksheet()
        sheet.write_column(0, 0, ["t", *days], book.add_format({"num_format": style}))
    old = xlwt.Workbook()
    old.dates_1904, sheet = from_1904, old.add_sheet("a")
    for row, value in enumerate(["t", *days]):
        sheet.write(row, 0, value, xlwt.easyxf(num_format_str=style))
    old.save(str(tmp_path / "a.xls"))
    for name in "a.xlsx", "a.xls":
        values, kind = column(tmp_path / name, "t")
        assert_allclose(values, days, rtol=1e-12)
        assert kind == "duration"


@pytest.mark.parametrize("from_1904", [False, True])
def test_dates_stay_dates_in_either_calendar(tmp_path, from_1904):
    dates = [dt.datetime(1904, 1, 9), dt.datetime(1904, 2, 1, 6)]
    with xlsxwriter.Workbook(tmp_path / "a.xlsx", {"date_1904": from_1904}) as book:
        book.add_worksheet().write_column(0, 0, ["t", *dates], book.add_format({"num_format": "yyyy-mm-dd"}))
    days = [(date - dt.datetime(1970, 1, 1)) / dt.timedelta(1) for date in dates]
    assert column(tmp_path / "a.xlsx", "t") == (days, "date")


def test_times_in_ods(tmp_path):
    times = {"PT06H00M00S": 0.25, "PT492H00M00S": 20.5, "-PT06H00M00S": -0.25, "P1DT12H": 1.5}
    rows = "".join(ods_row(f'office:value-type="time" office:time-value="{time}"') for time in times)
    assert column(ods(tmp_path / "a.ods", rows), "t") == (list(times.values()), "duration")


FRACTIONS = [0, 0.07, 0.29, -1 / 3, 1, 1.25e-12]


def test_percent_cells_are_percentages_in_every_format(tmp_path):
    def is_percent(path):
        assert column(path, "t")[0] == FRACTIONS
        return phifit.read(path).select(["t"]).types["t"].percent

    for style, expected in ("0%", True), ("0.0%;[Red]-0.0%", True), ('0.0"%"', False), (r"0\%", False):
        with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_column(0, 1, ["t", *FRACTIONS], book.add_format({"num_format": style}))
            sheet.write(2, 1, FRACTIONS[1])
        sheet = (old := xlwt.Workbook()).add_sheet("a")
        for row, value in enumerate(["t", *FRACTIONS]):
            sheet.write(row, 1, value, xlwt.easyxf(num_format_str=style))
        old.save(str(tmp_path / "a.xls"))
        assert is_percent(tmp_path / "a.xlsx") == is_percent(tmp_path / "a.xls") == expected
    rows = "".join(ods_row(f'office:value-type="percentage" office:value="{x}"') for x in FRACTIONS)
    assert is_percent(ods(tmp_path / "a.ods", rows))


def test_a_table_of_nothing_but_percentages_is_found(tmp_path):
    rows = [
        ["Report"],
        [],
        ["g", "x", "y"],
        *(["a", x / 100, y / 100] for x, y in LINE[1:]),
        ["Total", 0.15, 0.36],
    ]
    book = openpyxl.load_workbook(path := xlsx(tmp_path / "a.xlsx", a=rows))
    for cell in *book.active["B"], *book.active["C"]:
        cell.number_format = "0%"
    book.save(path)
    assert column(path, "x")[0] == [x / 100 for x in range(6)]


def test_percent_cells_and_percent_signs_serve_each_other(tmp_path):
    book = openpyxl.load_workbook(sheet := xlsx(tmp_path / "a.xlsx", a=LINE))
    for cell in book.active["A"][1:]:
        cell.value, cell.number_format = cell.value / 100, "0%"
    book.save(sheet)
    (text := tmp_path / "a.csv").write_text("x,y\n" + "".join(f"{x}%,{y}\n" for x, y in LINE[1:]))
    for one, other in (sheet, text), (text, sheet):
        assert_allclose((fit := phifit.fit("y ~ x", one)).predict(other), 1 + 2 * np.arange(6))
        with pytest.raises(DataError, match="percentages"):
            fit.predict({"x": [9]})


def formulas(path, results):
    with xlsxwriter.Workbook(path) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(LINE):
            sheet.write_row(number, 0, row)
        sheet.write(0, 2, "z")
        for number, result in enumerate(results, 1):
            sheet.write_formula(number, 2, f"=3*A{number + 1}", None, result)
    return path


def test_formulas_that_were_never_calculated_are_refused_where_they_are_read(tmp_path):
    empty = xlsx(tmp_path / "a.xlsx", a=[["x", "y", "z"], *([*row, "=3*A2"] for row in LINE[1:])])
    for path in empty, formulas(tmp_path / "b.xlsx", [0] * 6):
        with pytest.raises(DataError, match=r"C2 .* never calculated"):
            phifit.fit("z ~ x", path)
        assert_allclose(phifit.fit("y ~ x", path).coef, [1, 2])
    with pytest.raises(DataError, match=r"A8 .* never calculated"):
        phifit.fit("y ~ x", xlsx(tmp_path / "c.xlsx", a=[*LINE, ["=A7+1", "=B7+2"], [7, 15]]))
    rows = ods_row('office:value-type="float" office:value="1"', 2) + ods_row('table:formula="of:=1+1"')
    with pytest.raises(DataError, match=r"A4 .* never calculated"):
        column(ods(tmp_path / "a.ods", rows), "t")


def test_stored_results_are_read_zeros_included(tmp_path):
    assert column(formulas(tmp_path / "a.xlsx", range(0, 18, 3)), "z")[0] == [0, 3, 6, 9, 12, 15]


def test_an_uncalculated_total_is_no_obstacle(tmp_path):
    rows = [["g", *LINE[0]], *(["a", *row] for row in LINE[1:]), ["Total", "=SUM(B2:B7)", "=SUM(C2:C7)"]]
    assert_allclose(phifit.fit("y ~ x", xlsx(tmp_path / "a.xlsx", a=rows)).coef, [1, 2])


@pytest.mark.parametrize("cell", ["XFD1048576", "Z1048576", "A1048576", "XFD900"])
def test_a_far_cell_is_refused_but_far_formatting_is_not(tmp_path, cell):
    book = openpyxl.load_workbook(path := xlsx(tmp_path / "a.xlsx", a=LINE))
    book.active[cell].number_format = "0.00"
    book.save(path)
    assert_allclose(phifit.fit("y ~ x", path).coef, [1, 2])
    book.active[cell] = 1
    book.save(path)
    with pytest.raises(DataError, match=rf"as far as [A-Z]+{cell.lstrip('AXFDZ')}\b"):
        phifit.fit("y ~ x", path)


def test_a_far_cell_in_ods(tmp_path):
    one = ods_row('office:value-type="float" office:value="1"')
    assert column(ods(tmp_path / "a.ods", one + ods_row("", 1_048_574)), "t")[0] == [1]
    with pytest.raises(DataError, match="as far as A1048576"):
        phifit.read(ods(tmp_path / "a.ods", one + ods_row("", 1_048_573) + one))


def test_the_sheet_with_the_columns_is_taken(tmp_path):
    path = xlsx(tmp_path / "a.xlsx", Notes=README, Data=LINE, Sites=[["site", "x"], ["a", 100]])
    for formula in "y ~ x", "Y ~ .", "y ~ I(x + 0*pi)":
        assert_allclose((fit := phifit.fit(formula, path)).coef, [1, 2])
    assert any('"Data"' in note for note in fit.notes)
    assert_allclose(fit.predict(xlsx(tmp_path / "b.xlsx", Notes=README[:2], New=[["x"], [10]])), [21])
    with pytest.raises(DataError, match=r'"Data", "Sites".*sheet='):
        fit.predict(path)
    with pytest.raises(DataError, match='No column "z"'):
        phifit.fit("y ~ x + z", path)


def test_each_workbook_of_a_pattern_has_its_own_sheet(tmp_path):
    xlsx(tmp_path / "run10.xlsx", Notes=README, Late=[LINE[0], *LINE[4:]])
    xlsx(tmp_path / "run2.xlsx", Early=LINE[:4], Notes=README)
    assert_allclose(phifit.fit("y ~ x", tmp_path / "*.xlsx").rows()["fitted"], 1 + 2 * np.arange(6))


def test_the_command_line_takes_the_sheet_with_the_columns(tmp_path):
    path = xlsx(tmp_path / "a.xlsx", Notes=README[:2], Data=[["Load (N)", "Signal mV"], *LINE[1:]])
    assert command("fit", path, "Signal mV ~ Load (N)", "--save", tmp_path / "m.json").returncode == 0
    lines = command("predict", tmp_path / "m.json", path).stdout.splitlines()
    assert_allclose([float(line.split(",")[2]) for line in lines[1:]], 1 + 2 * np.arange(6))


def test_a_damaged_workbook_is_refused(tmp_path):
    content = xlsx(path := tmp_path / "a.xlsx", a=LINE).read_bytes()
    for start in range(4, len(content), 97):
        for damaged in content[:start], content[:start] + b"\x07" * 20 + content[start + 20 :]:
            path.write_bytes(damaged)
            try:
                assert_allclose(phifit.fit("y ~ x", path).coef, [1, 2])
            except DataError as error:
                assert "no workbook" in str(error)
