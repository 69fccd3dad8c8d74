"""DataFrames and CSV files as traces."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr

import pymc_decide as pmd
from pymc_decide._compat.traces import plain_groups
from pymc_decide.cli import main
from pymc_decide.errors import InputError, LabelError, TraceFileError
from tests.traces import SAMPLE, ar1

POSTERIOR = xr.Dataset(
    {"a": (SAMPLE, ar1(0.9, (3, 50))), "n": (SAMPLE, np.arange(150).reshape(3, 50) % 7)},
    {"chain": range(3), "draw": range(50)},
)
FRAME, EXPECTED = POSTERIOR.to_dataframe().reset_index(), pmd.summary(POSTERIOR)
CSV = FRAME.to_csv(index=False, lineterminator="\n")


@pytest.mark.parametrize(
    "frame",
    [
        FRAME,
        FRAME.sample(frac=1, random_state=0).assign(note="text"),
        FRAME.assign(id=[f"d{at}" for at in range(150)], kind=[*"a" * 70, "b", *"a" * 78, "c"]),
        FRAME.assign(kind=pd.Categorical(["min", "max"] * 75)).rename(index=str),
        FRAME.set_index(["draw", "chain"]).convert_dtypes(),
        FRAME.drop(columns="draw").assign(chain=FRAME["chain"].map("xyz".__getitem__)),
        FRAME.assign(draw=range(150)).rename(columns={"chain": ".chain", "draw": ".draw"}),
        pl.DataFrame(FRAME.to_dict("list")).reverse(),
    ],
)
def test_a_frame_gives_what_its_dataset_gives(frame):
    pd.testing.assert_frame_equal(pmd.summary(frame), EXPECTED)


def test_without_chains_the_rows_are_one_chain():
    one = xr.Dataset({"a": ("draw", FRAME["a"].values)})
    pd.testing.assert_frame_equal(pmd.summary(FRAME[["a"]]), pmd.summary(one))


def test_chains_may_differ_in_length():
    assert pmd.point_estimate(FRAME[:-20])["a"].item() == pytest.approx(FRAME["a"][:-20].mean())


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_elements_make_arrays_and_a_resampled_frame_is_a_frame(kind, tmp_path):
    cells = {"m[2,y]": 4, "m[1,x]": 1, "m[1,y]": 2, "m[2, x]": 3, "cost [EUR]": 5, "lp__": 0}
    frame = kind({name: np.full(200, value) for name, value in cells.items()})
    weighted = pmd.reweight(frame, lambda draws: 0 * draws["cost [EUR]"])
    weighted.save(tmp_path / "w.nc")
    again = weighted.resample()
    assert isinstance(again, kind)
    for trace in (frame, weighted, again, pmd.open_trace(tmp_path / "w.nc")):
        means = pmd.summary(trace)["estimate"].to_dict()
        assert means == {"m[1, y]": 2, "m[1, x]": 1, "m[2, y]": 4, "m[2, x]": 3, "cost [EUR]": 5}


@pytest.mark.parametrize(
    ("frame", "error", "message"),
    [
        (FRAME.drop(columns="chain"), LabelError, "several rows for draw 0"),
        (FRAME.assign(chain=FRAME["chain"].where(FRAME["n"] > 0)), InputError, "empty cells"),
        (FRAME.rename(columns={"n": "a"}), LabelError, "unlike 'a'"),
        (FRAME[:0], InputError, "no draws"),
        (FRAME.assign(n=[*range(149), "total"]), InputError, "'total' in row 150"),
        (pd.concat([FRAME[["a"]], FRAME[["a"]].describe()]), InputError, "151 .* 'count'"),
        (FRAME.assign(id=[*(f"d{at}" for at in range(149)), "Mittel"]), InputError, "'Mittel'"),
        (FRAME.assign(note=["Moyenne", *[None] * 149]), InputError, "Row 1 .* 'Moyenne'"),
        (FRAME.assign(note=[*"x" * 49, "Chain mean"] * 3), InputError, "Row 50 "),
        (FRAME.assign(chain=[*"x" * 50, *"y" * 50, *"z" * 49, "SD"]), InputError, "'SD'"),
        (FRAME.assign(n="1,5"), InputError, "'1,5' in row 1"),
    ],
)
def test_bad_frames_are_named(frame, error, message):
    with pytest.raises(error, match=message):
        pmd.summary(frame)


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        FRAME.to_csv(),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", "\t"),
        CSV.replace(",", ";").replace(".", ","),
        "Draws of March 2026,,,\n,,,\n" + CSV.replace("\n1,0,", "\n,,,\n\n1,0,") + "\n\n",
        CSV.replace("\n", ",\n"),
        CSV.replace(",", ";"),
    ],
    ids=["plain", "index", "windows", "tabs", "european", "title and gaps", "spare column", ";"],
)
def test_a_file_as_people_save_it(tmp_path, text):
    (tmp_path / "draws.csv").write_bytes(text.encode())
    pd.testing.assert_frame_equal(pmd.summary(pmd.open_trace(tmp_path / "draws.csv")), EXPECTED)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.encode("utf-16"), "not UTF-8"),
        (b"", "no draws"),
        (CSV.partition("\n")[2].encode(), "no line of names"),
        (b"a\n1,5\n2,5\n", "decimals with a point"),
        (b"a,b\n1,2\n\n3,4,5\n", "line 4"),
        (b"a,b\n1,2\n3,4\nTotal,6\n", "'Total' in row 3"),
        (b"a,b\n1%,2%\n3%,4%\n", "'1%' in row 1"),
        (b"a;b\n1,5;2.000\n2,5;3.000\n", "'2.000', whose point"),
        (b"a;b\n980;2\n1.200;3\n", "'1.200', whose point"),
        (b"-1,2\n3,4\n5,6\n", "no line of names"),
        (b"run,a\nx,1\ny,2\nz,3\nAll,6\n", "totals or notes"),
        (b",a\n0,1\n1,2\nsd,0.7\n", "totals or notes"),
        (b"run,a\nx,1\ny,2\nz,4\nMean,2.3\nSD,1.5\n", "labelled 'Mean'"),
        (b"a,b\n1,2\n2,2\n4,5\n2.33333333,3\n1.52752523,1.73205081\n", "Row 4 holds the sum or"),
        (b"home,draw\n0.5,0.2\n0.4,0.3\n", "'draw' holds fractions"),
        (b"# method = optimize\nlp__,a\n1,2\n", "Stan's optimize"),
    ],
    ids=range(16),
)
def test_bad_files_are_named(tmp_path, content, message):
    (tmp_path / "draws.csv").write_bytes(content)
    with pytest.raises(TraceFileError, match=message):
        pmd.open_trace(tmp_path / "draws.csv")


def stan_file(path, values, settings, not_draws):
    """The layout of the CmdStan guide: matrices are stored column by column."""
    rows = [
        ",".join(map(str, [-1, int(at == 3), *x.ravel(order="F")])) for at, x in enumerate(values)
    ]
    header = "lp__,divergent__,m.1.1,m.2.1,m.1.2,m.2.2,m.1.3,m.2.3"
    lines = [f"# {x}" for x in ("stan_version_major = 2", *settings)] + [header]
    lines += ["0,1" + ",99" * 6] * not_draws + ["# Adaptation terminated", "# 1, 1", *rows]
    path.write_text("\n".join([*lines, "# ", "#  Elapsed Time: 0.01 seconds (Warm-up)", ""]))
    return path


@pytest.mark.parametrize(
    ("settings", "not_draws"),
    [
        (["method = sample (Default)", "  num_warmup = 10", "  save_warmup = false (Default)"], 0),
        (["method = sample", "  num_warmup = 10", "  save_warmup = true", "  thin = 3"], 4),
        (["  num_warmup = 10", "  save_warmup = 1", "  algorithm = fixed_param"], 0),
        (["method = variational"], 1),
    ],
)
def test_cmdstan_files_give_chains_and_arrays(tmp_path, capsys, settings, not_draws):
    values = np.random.default_rng(0).normal(size=(2, 20, 2, 3))
    paths = [stan_file(tmp_path / f"{n}.csv", x, settings, not_draws) for n, x in enumerate(values)]
    groups = plain_groups(pmd.open_trace(paths))
    assert list(groups["posterior"]) == ["m"]
    np.testing.assert_array_equal(groups["posterior"]["m"], values)
    assert groups["sample_stats"]["diverging"].sum() == 2
    assert main([*map(str, paths), "--ci-prob", "0.5", "--format", "csv"]) == 0
    header, *_, last = capsys.readouterr().out.splitlines()
    assert "lower,upper" in header
    assert last.startswith(f'"m[2, 3]",{values[..., 1, 2].mean():.17f}'[:18])


def test_files_that_are_not_chains_of_one_model(tmp_path):
    (tmp_path / "a.csv").write_text(CSV)
    (tmp_path / "b.csv").write_text(CSV.replace(",n", ",k"))
    for names, message in [("ab", "only one of them has 'k', 'n'"), ("aa", "twice"), ("", "path")]:
        with pytest.raises(TraceFileError, match=message):
            pmd.open_trace([tmp_path / f"{name}.csv" for name in names])


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("rows", [["sum"], ["std", "max", "sum"], ["mean"]])
def test_a_total_without_a_label_is_refused(tmp_path, rows, way):
    draws = FRAME[["a", "n"]].assign(constant=0.1)
    table = pd.concat([draws, draws.agg(rows)])[::way].reset_index(drop=True)
    message = f"Row {len(table) if way == 1 else 1} holds the sum or mean"
    for frame in (table, pl.DataFrame(table.to_dict("list"))):
        with pytest.raises(InputError, match=message):
            pmd.summary(frame)
    table.to_csv(tmp_path / "draws.csv")
    with pytest.raises(TraceFileError, match=message):
        pmd.open_trace(tmp_path / "draws.csv")


@pytest.mark.parametrize(
    "columns",
    [
        {"a": [1, 2, 3, 6], "weather": ["sun", "sun", "sun", "rain"]},
        {"a": [0.1, 0.3, 0.2] * 50},
        {"a": pd.Series([1e-7, *[0.5] * 99], dtype=object)},
    ],
)
def test_draws_that_resemble_a_summary_by_chance_all_count(columns):
    estimate = pmd.point_estimate(pd.DataFrame(columns), var_names="a")["a"]
    assert estimate == pytest.approx(np.mean(columns["a"]))
