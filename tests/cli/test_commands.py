"""The command line, as a user runs it."""

import io
import json
import os
import subprocess
import sys

import numpy as np
import openpyxl
import polars as pl
import pytest
from numpy.testing import assert_allclose

import phifit
from phifit.cli.messages import reworded
from phifit.losses.registry import EXAMPLES

LECTURE, HOUSES, CALIBRATION = (phifit.example(name) for name in ("lecture", "houses", "calibration"))
PRICE = "price ~ area + district"


def table(text, **options):
    return pl.read_csv(io.StringIO(text), **options)


def test_version_help_and_completion(run):
    assert run("--version").out == f"phifit {phifit.__version__}\n"
    assert "completion" in run("--help").out
    assert all(flag in run("fit", "--help").out for flag in ("--loss", "--weights", "--counts", "--json"))


@pytest.mark.parametrize("command", [[], ["fit"], ["predict"], ["compare"], ["example"]])
def test_help_shows_no_value_for_a_flag(run, command):
    shown = run(*command, "--help").out
    assert "--help" in shown and "<bool>" not in shown


def test_json_is_all_that_is_printed(run):
    done = run("fit", LECTURE, "--loss", "l1", "--json")
    result = json.loads(done.out)
    assert_allclose([*result["coef"].values(), result["objective"]], [19 / 30, 2 / 3, 36 / 5])
    assert {"se", "scale", "n", "notes"} <= set(result) and "y ~ x" in done.err


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("--weights area --counts age", {"weights": "area", "counts": "age"}),
        ("--loss huber --k 2 --scale mad", {"loss": phifit.Huber(2, "mad")}),
        ("--loss mm --efficiency 0.85", {"loss": phifit.MM(0.85)}),
        ("--se HC3", {"se": "HC3"}),
        ("--se none --solver gd", {"se": None, "solver": "gd"}),
        ("--cluster age", {"cluster": "age"}),
        ("--penalty elastic-net --strength 2 --l1-ratio .3 --factors area=0 --no-standardize",
         {"penalty": phifit.ElasticNet(2, 0.3, standardize=False, factors={"area": 0})}),
        ("--penalty lasso --seed 3", {"penalty": phifit.Lasso("auto"), "seed": 3}),
        ("--constraints area<=2 --constraints Intercept>=0", {"constraints": ["area<=2", "Intercept>=0"]}),
    ],
)  # fmt: skip
def test_flags_are_the_library_options(run, flags, options):
    printed = json.loads(run("fit", HOUSES, PRICE, "--json", *flags.split()).out)
    expected = phifit.fit(PRICE, HOUSES, **options).to_dict()
    assert printed == expected | {"notes": list(map(reworded, expected["notes"]))}


@pytest.mark.parametrize(
    ("flags", "fit"),
    [
        ("", lambda *given: phifit.fit(*given)),
        ("--quantiles 0.1,0.9", lambda *given: phifit.fit_quantiles(*given, [0.1, 0.9])),
        ("--kernel matern", lambda *given: phifit.fit_kernel(*given, kernel="matern")),
        ("--by district", lambda *given: phifit.fit_groups(*given, by="district")),
    ],
)
def test_every_kind_is_printed_drawn_saved_and_predicts(run, tmp_path, flags, fit):
    files = ["--save", "m.json", "--plot", "p.png", "--report", "r.html"]
    assert "area" in run("fit", HOUSES, "price ~ area", *flags.split(), *files).out
    assert json.loads(run("fit", HOUSES, "price ~ area", *flags.split(), "--json").out)
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG") and "<html" in (
        tmp_path / "r.html"
    ).read_text()
    predicted = table(run("predict", "m.json", HOUSES).out)
    assert predicted[:, :5].equals(pl.read_csv(HOUSES))
    assert_allclose(
        predicted[:, 5:].to_numpy().squeeze(), fit("price ~ area", HOUSES).predict(HOUSES), rtol=1e-13
    )


def test_formulas_and_saved_models_side_by_side(run):
    models = {"Short": "price ~ area", "Long": PRICE}
    flags = "--names", "Short,Long", "--terms", "area=Floor area", "--se", "HC1", "--style", "markdown"
    table = phifit.compare(models, HOUSES, terms={"area": "Floor area"}, se="HC1").summary("markdown")
    assert run("compare", HOUSES, *models.values(), *flags).out == table
    for name, formula in models.items():
        assert "tabular" in run("fit", HOUSES, formula, "--save", f"{name}.json", "--style", "latex").out
    fits = json.loads(run("compare", "Short.json", "Long.json", "--json").out)["fits"]
    assert {name: fit["formula"] for name, fit in fits.items()} == models
    assert "to saved models" in run("compare", "Short.json", "Long.json", "--se", "HC1", code=1).err


def test_compare(run):
    assert "huber" in run("compare", LECTURE, "y ~ x").out
    assert "mm" not in json.loads(run("compare", LECTURE, "--losses", "l2,l1", "--json").out).get("fits", {})


def test_a_comparison_is_saved_and_predicts_by_each_loss(run):
    done = run("compare", LECTURE, "--losses", "l2,l1", "--save", "m.json", "--equation", "text")
    assert "y = 0.6333" in done.out
    predicted = table(run("predict", "m.json", LECTURE).out)
    assert_allclose(predicted[:, -1], 19 / 30 + 2 / 3 * predicted["x"].to_numpy())


def test_crossing_quantiles_name_the_flag_that_sorts_them(run, tmp_path):
    fan = "".join(f"{x},{side * (3 - x)}\n" for x in (0, 1, 2) for side in (-1, 0, 1) * 10)
    (tmp_path / "a.csv").write_text(f"x,y\n{fan}4,0\n")
    arguments = "fit", "a.csv", "y ~ x", "--quantiles", "0.2,0.8", "--json"
    assert "are sorted" in run(*arguments).out
    assert "--rearrange sorts" in run(*arguments, "--no-rearrange").out


def test_a_wide_file_gets_a_suggestion_that_works(run):
    error = run("fit", HOUSES, code=1).err
    assert "district (text)" in error and "sold (date)" in error
    run("fit", HOUSES, error.split("'")[-2])


def test_a_suggestion_leaves_out_the_names_of_the_rows(run, tmp_path):
    (tmp_path / "a.csv").write_text("well,dose,signal\nA,1,2.1\nB,2,3.9\nC,4,8.2\n")
    assert "'signal ~ dose'" in run("fit", "a.csv", code=1).err


def test_an_estimate_does_not_repeat_the_note_of_a_group(run, tmp_path):
    (tmp_path / "a.csv").write_text("g,x,y\n" + "".join(f"a,{x},{2 * x}\n" for x in range(1, 9)))
    said = run("fit", "a.csv", "y = michaelis_menten(x)", "--by", "g", "--estimate", "2*km")
    assert "finite optimum" in " ".join(said.out.split()) and not said.err


def test_a_report_has_the_caveats_of_its_derived_values(run, tmp_path):
    run("fit", LECTURE, "--sigma", "0.2", "--estimate", "3.3*scale/x", "--report", "a.html")
    assert "no detection limit" in (tmp_path / "a.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ z"], 'No column "z"'),
        (["y ~ x +"], "formula"),
        (["--loss", "q2"], "between 0 and 1"),
        (["--k", "2"], "--k does not apply to --loss l2"),
        (["--strength", "2"], "without --penalty"),
        (["--step", "2"], "without --solver gd"),
        (["--kernel", "rbf", "--se", "HC1"], "--se does not apply to --kernel"),
        (["--quantiles", "0.1", "--penalty", "ridge"], "to --quantiles"),
        (["--quantiles", "a,b"], "Give numbers"),
        (["--plot", "fit.doc"], "picture format"),
        (["--report", "fit.pdf"], "End its name in .html"),
        (["--by", ""], 'No column ""'),
        (["--equation", "exel"], 'Did you mean "excel"'),
        (["--save", "nowhere/m.json"], "folder that exists"),
        (["--save", LECTURE], "would be overwritten"),
    ],
)
def test_errors_are_plain(run, arguments, message):
    done = run("fit", LECTURE, *arguments, code=1)
    assert message in done.err and done.out == ""


def test_predict_keeps_cells_and_defuses_formulas(run, tmp_path):
    run("fit", LECTURE, "--save", "m.json")
    (tmp_path / "new.csv").write_text("=name;X;fit\n=1+1;-1,5;007\n-2+3;;b\n@x;2,0;-3\n")
    run("predict", "m.json", "new.csv", "--interval", "prediction", "-o", "out.csv")
    out = pl.read_csv(tmp_path / "out.csv", separator=";", infer_schema=False)
    assert out.columns == ["'=name", "X", "fit", "fit_phifit", "lower", "upper"]
    assert out[:, :3].rows() == [("'=1+1", "-1,5", "007"), ("'-2+3", None, "b"), ("'@x", "2,0", "-3")]
    numbers = out[:, 3:].select(pl.all().str.replace(",", ".").cast(float)).to_numpy()
    assert_allclose(
        numbers, phifit.fit("y ~ x", LECTURE).interval([-1.5, np.nan, 2], "prediction").to_numpy()
    )


@pytest.mark.parametrize("suffix", ["tsv", "jsonl", "parquet"])
def test_predict_writes_other_formats(run, tmp_path, suffix):
    run("fit", HOUSES, PRICE, "--save", "m.json")
    run("predict", "m.json", HOUSES, "-o", f"out.{suffix}")
    again = phifit.fit("fit ~ area + district", tmp_path / f"out.{suffix}")
    assert_allclose(again.coef, phifit.load(tmp_path / "m.json").coef, rtol=1e-10)


def test_predict_never_leaves_part_of_a_file(run, tmp_path):
    run("fit", HOUSES, PRICE, "--save", "m.json")
    (tmp_path / "new.csv").write_text("area,district\n50,north\n60,moon\n")
    (tmp_path / "out.csv").write_text("before")
    assert '"moon" at line 3' in run("predict", "m.json", "new.csv", "-o", "out.csv", code=1).err
    assert "overwritten" in run("predict", "m.json", "new.csv", "-o", "./new.csv", code=1).err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["m.json", "new.csv", "out.csv"]
    assert (tmp_path / "out.csv").read_text() == "before"


def test_inverse(run, tmp_path):
    run("fit", CALIBRATION, "signal ~ poly(concentration, 2)", "--loss", "mm", "--save", "m.json")
    (tmp_path / "new.csv").write_text("sample,signal\na,0.5\nb,9\n")
    out, model = table(run("predict", "m.json", "new.csv", "--inverse").out), phifit.load(tmp_path / "m.json")
    assert_allclose(model.predict(out["concentration"][:1]), 0.5)
    assert out["lower"][0] < out["concentration"][0] < out["upper"][0]
    assert out["concentration"][1] is None and "range" in out["note"][1]


def test_inverse_of_dates(run, tmp_path):
    (tmp_path / "d.csv").write_text("day,mass\n2024-01-01,0\n2024-01-02,2.1\n2024-01-03,3.9\n2024-01-04,6\n")
    (tmp_path / "new.csv").write_text("mass\n1.53\n9\n")
    run("fit", "d.csv", "--save", "m.json")
    out = table(run("predict", "m.json", "new.csv", "--inverse").out)
    assert out["day"][0].startswith("2024-01-01T18") and out["day"][1] is None
    assert out["note"][1].startswith("no day in the data's range, 2024-01-01 to 2024-01-04,")


@pytest.mark.parametrize("spelling", ["{}%", "{}0:00:00", "-{}0:30:00", "2024-01-0{} 09:00+01:00"])
@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_what_inverse_writes_can_be_predicted_from(run, tmp_path, spelling, suffix):
    (tmp_path / "d.csv").write_text(
        "x,y\n" + "".join(f"{spelling.format(k)},{k + k % 2 / 9}\n" for k in range(1, 9))
    )
    (tmp_path / "new.csv").write_text("y\n2.5\n7\n99\n")
    run("fit", "d.csv", "y ~ x", "--save", "m.json")
    run("predict", "m.json", "new.csv", "--inverse", "-o", f"x.{suffix}")
    assert_allclose(table(run("predict", "m.json", f"x.{suffix}").out)["fit"], [2.5, 7, np.nan])


def test_a_model_of_arrays_reads_its_names(run, tmp_path):
    phifit.fit([[0, 1], [1, 0], [2, 2], [3, 1]], [4, 3, 11, 10]).save(tmp_path / "m.json")
    (tmp_path / "new.csv").write_text("x1,x0\n10,1\n")
    assert_allclose(table(run("predict", "m.json", "new.csv").out)["fit"], 33)


def test_in_a_pipe(tmp_path):
    program = f'"{sys.executable}" -m phifit'
    script = f"{program} example lecture | {program} fit - --save m.json >&2"
    script += f" && echo 'x\n0' | {program} predict m.json"
    done = subprocess.run(script, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert_allclose(table(done.stdout)["fit"], 709693 / 567560)


def test_awkward_names_need_no_backticks(run, tmp_path):
    (tmp_path / "a.csv").write_text(
        "Load (N),a-b,a,b,Signal [mV/V]\n1,0,1,0,3\n2,1,3,1,5\n3,0,2,1,7\n4,1,5,0,9\n"
    )
    for formula in "signal [mV/V] ~ Load (N)", "`Signal [mV/V]` ~ poly(Load (N), 1)":
        assert_allclose(list(json.loads(run("fit", "a.csv", formula, "--json").out)["coef"].values()), [1, 2])
    readable = json.loads(run("fit", "a.csv", "`Load (N)` ~ I(a-b)", "--json").out)
    assert_allclose(list(readable["coef"].values())[1], np.polyfit([1, 2, 1, 5], [1, 2, 3, 4], 1)[0])


def test_row_numbers_are_not_suggested(run, tmp_path):
    (tmp_path / "a.csv").write_text(",x,y\n0,1,3\n1,2,5\n2,4,9\n")
    assert_allclose(json.loads(run("fit", "a.csv", "--json").out)["coef"]["x"], 2)


def test_each_group_has_its_equation(run, tmp_path):
    (tmp_path / "a.csv").write_text("g,x,y\na,0,1\na,1,3\na,2,5\nb,0,0\nb,1,-1\nb,2,-2\n")
    arguments = "fit", "a.csv", "y ~ x", "--by", "g", "--equation", "text"
    assert json.loads(run(*arguments, "--json").out)["equation"]["a"] == "y = 1 + 2*x"
    assert "a:\ny = 1 + 2*x\n\nb:\ny = " in run(*arguments).out


def test_advice_is_spelt_for_the_command_line(run, tmp_path):
    (tmp_path / "a.csv").write_text("x;y\n1;1,234\n2;2,345\n3;3,111\n")
    refusal = run("fit", "a.csv", code=1).err
    assert 'as in --decimal ","' in refusal and "phifit.read" not in refusal
    done = run("fit", HOUSES, PRICE, "--constraints", "area<=2", "--report", "fit.html")
    assert "--se bootstrap" in " ".join(done.out.split())
    assert "--se bootstrap" in (tmp_path / "fit.html").read_text()
    assert reworded('No file "runs/seed=3/level=2.csv".') == 'No file "runs/seed=3/level=2.csv".'


def test_predict_says_what_it_predicts_and_where_it_extrapolates(run, tmp_path):
    phifit.fit("log(y) ~ x", {"x": [1, 2, 3], "y": [2, 4, 8]}).save("model.json")
    (tmp_path / "new.csv").write_text("x\n1\n3.5\n3\n0\n")
    told = run("predict", "model.json", "new.csv").err
    assert "predictions are of log(y)" in told and '"x" is outside 1 to 3: lines 3, 5.' in told
    phifit.fit("Y ~ x", {"x": [-1, 2, 4], "y": [2, 4, 8]}).save("model.json")
    assert run("predict", "model.json", "new.csv").err == ""


def test_files_are_written_though_nobody_reads_the_summary(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "phifit", "fit", LECTURE, "--save", tmp_path / "m.json"]
    subprocess.run(command, stdout=writer, check=True)
    os.close(writer)
    assert phifit.load(tmp_path / "m.json").n == phifit.fit("y ~ x", LECTURE).n


def test_output_is_utf8_whatever_the_code_page():
    command = [sys.executable, "-m", "phifit", "fit", LECTURE, "--loss", "l1"]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert "Σ|r|" in printed.decode()


def test_the_shell_completes_values(run, monkeypatch):
    for name, value in (
        ("_PHIFIT_COMPLETE", "complete_bash"),
        ("COMP_WORDS", "phifit fit a --loss l"),
        ("COMP_CWORD", "4"),
    ):
        monkeypatch.setenv(name, value)
    assert run().out.split() == [word for word in EXAMPLES if word.startswith("l")] != []


def test_serial_numbers_do_not_pass_for_dates(run, tmp_path):
    phifit.fit("y ~ t", {"t": ["2024-01-01", "2024-01-02", "2024-01-05"], "y": [2, 4, 8]}).save("model.json")
    (tmp_path / "new.csv").write_text("t\n45293\n")
    assert "but the model was fitted to dates" in run("predict", "model.json", "new.csv", code=1).err


def test_a_weighted_fit_says_which_weight_its_intervals_assume(run):
    run("fit", HOUSES, "price ~ area", "--weights", "area", "--save", "model.json")
    arguments = "predict", "model.json", HOUSES, "--interval"
    assert run(*arguments, "prediction") == run(*arguments, "prediction", "--weights", "area")
    assert run(*arguments, "prediction").err == run(*arguments, "confidence").err == ""
    run("fit", HOUSES, "price ~ area", "--weights", "age", "--save", "model.json")
    pl.DataFrame({"area": [100]}).write_csv("new.csv")
    assert "--weights" in run("predict", "model.json", "new.csv", "--interval", "prediction").err


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_predict_matches_the_columns_of_several_files_by_name(run, kind):
    def write(number, **columns):
        getattr(pl.DataFrame(columns), f"write_{kind}")(f"part{number}.{kind}")

    run("fit", LECTURE, "--save", "m.json")
    write(1, x=[1], lot=[100])
    write(2, Lot=[200], x=[2])
    assert table(run("predict", "m.json", f"*.{kind}").out)["x", "lot"].rows() == [(1, 100), (2, 200)]
    for columns, named in ({"x": [3], "lot": [300], "batch": [7]}, '"batch"'), ({"x": [3]}, '"lot"'):
        write(3, **columns)
        refusal = run("predict", "m.json", f"*.{kind}", code=1).err
        assert f"part3.{kind}" in refusal and named in refusal


@pytest.mark.parametrize("name", ["new.xlsx", "new.jsonl"])
def test_predict_keeps_the_types_of_workbooks_and_json(run, name):
    rows = [{"x": 1.5, "n": 2, "ok": True, "code": "007"}, {"x": 2.0, "n": None, "ok": False, "code": "8"}]
    book = openpyxl.Workbook()
    for cells in rows[0].keys(), *map(dict.values, rows):
        book.active.append(list(cells))
    book.save("new.xlsx")
    pl.DataFrame(rows).write_ndjson("new.jsonl")
    run("fit", LECTURE, "--save", "m.json")
    run("predict", "m.json", name, "-o", "out.parquet")
    assert pl.read_parquet("out.parquet").drop("fit").to_dicts() == rows


def test_predict_loses_nothing_of_json_in_silence(run, tmp_path):
    lines = '{"x": 1, "tags": [1, 2.5, "3"]}\n' * 2000 + '{"x": 2, "late": 1}\n'
    (tmp_path / "new.jsonl").write_text(lines)
    run("fit", LECTURE, "--save", "m.json")
    done = run("predict", "m.json", "new.jsonl")
    assert json.loads(table(done.out)["tags"][0]) == [1, 2.5, "3"]
    assert "is left out: line 2001" in done.err


def test_arguments_are_explained_and_asked_for(run):
    assert "Parquet" in run("fit", "--help").out
    assert "Missing argument" in run("fit", "--loss", "l1", code=2).err


STOPPED_WHILE_WRITING = """
import ctypes, signal
from phifit.cli import main
from phifit.cli import export as writing

def stop():
    signal.raise_signal(signal.{name})

def write(*_):
    {call}()
    print("went on")

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
writing._write_text = write
main()
"""


@pytest.mark.parametrize("call", ["stop", "ctypes.CFUNCTYPE(None)(stop)"])
@pytest.mark.parametrize(("name", "code"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_signal_stops_the_command_and_leaves_no_draft(tmp_path, name, code, call):
    phifit.fit("y ~ x", LECTURE).save(tmp_path / "m.json")
    script = STOPPED_WHILE_WRITING.format(name=name, call=call)
    command = [
        sys.executable,
        "-c",
        script,
        "predict",
        tmp_path / "m.json",
        LECTURE,
        "-o",
        tmp_path / "o.csv",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.strip()) == (code, "", "")
    assert os.listdir(tmp_path) == ["m.json"]


@pytest.mark.parametrize("size", [9000, 300_000])
def test_predict_refuses_to_lose_an_unnamed_column_that_starts_empty(run, tmp_path, size):
    run("fit", LECTURE, "--save", "m.json")
    rows = "x,,lot\n" + "1.5,,7\n" * size
    (tmp_path / "new.csv").write_text(rows)
    assert table(run("predict", "m.json", "new.csv").out).columns == ["x", "lot", "fit"]
    (tmp_path / "new.csv").write_text(rows + "2.5,check this,8\n" + "1.5,,7\n" * size)
    assert "Column 2 of" in run("predict", "m.json", "new.csv", "-o", "out.csv", code=1).err
    assert not (tmp_path / "out.csv").exists()
