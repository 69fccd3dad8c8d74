"""CSV files of draws: CmdStan's output, or any table with a row for each draw."""

import csv
import io
import math
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import xarray as xr

from pymc_decide._compat.frames import CHAIN, DRAW, frame_groups
from pymc_decide._compat.summary_rows import totals_among
from pymc_decide._display.messages import listed
from pymc_decide.errors import DecideError, TraceFileError

SUFFIXES = (".csv", ".tsv", ".txt")
_DECIMAL = re.compile(r"[-+]?\d*[.,]\d+([eE][-+]?\d+)?")
_WHOLE = re.compile(r"[-+]?\d+([eE][-+]?\d+)?")
_NO_THOUSANDS = re.compile(r"\.(\d{1,2}|\d{4,})(?![\d.])|(?<![\d.])(0|\d{4,})\.\d")
_SETTING = re.compile(r"#\s*(\w+)\s*=\s*(\w+)")
_STAN_ELEMENT = re.compile(r"([^.:]+)((?:\.\d+)+)")


def read_csv_files(paths: Sequence[Path]) -> dict[str, xr.Dataset]:
    """Several files hold several chains of the same variables."""
    if len(set(map(Path.resolve, paths))) < len(paths):
        raise TraceFileError("A file is listed twice, which would count its draws twice.")
    tables = list(map(_table, paths))
    for path, table in zip(paths, tables, strict=True):
        if differing := set(table) ^ set(tables[0]):
            raise TraceFileError(
                f"{path} and {paths[0]} are not chains of one model: only one of them has "
                f"{listed(sorted(differing))}."
            )
    table = pd.concat(tables, keys=range(len(tables)))
    if len(tables) > 1:
        own = [name for name in table if name.lower() in CHAIN]
        chains = table.groupby([table.index.get_level_values(0), *own]).ngroup()
        table = table.drop(columns=own).assign(chain=chains)
    try:
        return frame_groups(table)
    except DecideError as error:
        raise TraceFileError(f"{listed(map(str, paths))} cannot be read. {error}") from None


def _table(path: Path) -> pd.DataFrame:
    try:
        lines = path.read_text(encoding="utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise TraceFileError(f"{path} is not UTF-8 text. Save it as CSV in UTF-8.") from None
    comments = (_SETTING.match(line) for line in lines if line.startswith("#"))
    settings = dict(reversed([(match[1], match[2]) for match in comments if match]))
    filled = [at for at, line in enumerate(lines) if line.strip(' \t,;|"') and line[0] != "#"]
    if len(filled) < 2:
        raise TraceFileError(f"{path} has no draws below a line of names.")
    typical = lines[filled[len(filled) // 2]]
    separator = next((x for x in ";\t|" if x in typical), ",")
    # The header is the first line as wide as the draws, which leaves out any title.
    rows = csv.reader([typical, *(lines[at] for at in filled)], delimiter=separator)
    width = _width(next(rows))
    start, names = next((at + 1, row) for at, row in enumerate(rows) if _width(row) >= width)
    names = [name.strip() for name in names]
    if all(map(_WHOLE.fullmatch, names)) or any(map(_DECIMAL.fullmatch, names)):
        raise TraceFileError(
            f"{path} has no line of names above its {width} columns of numbers. Name each column, "
            "quote names that hold a comma, and between commas write decimals with a point."
        )
    kept = set(filled[start:])
    # Blank lines in place of the others keep the line numbers in pandas' messages true.
    text = "\n".join(line if at in kept else "" for at, line in enumerate(lines))
    commas = separator == ";" and re.search(r"\d,\d", text)
    point = separator == ";" and re.search(r"[\d,]*\d\.\d[\d.,]*", text)
    if point and (commas or not _NO_THOUSANDS.search(text)):
        raise TraceFileError(
            f"{path} has {point[0]!r}, whose point may separate thousands. Save it without such "
            "separators, and with decimal commas throughout or with commas between the columns."
        )
    try:
        table = pd.read_csv(
            io.StringIO(text),
            sep=separator,
            decimal="," if commas else ".",
            header=None,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        raise TraceFileError(f"{path} has rows of unequal length. {error}".strip()) from None
    if table.shape[1] != len(names):
        raise TraceFileError(
            f"{path} has {len(names)} names in line {filled[start - 1] + 1} and {table.shape[1]} "
            "values in the next. Keep one line of names, directly above the draws, and quote "
            "names that hold a comma."
        )
    # A first column without a name numbers the rows, as pandas and R write them.
    table = table if names[0] else table.set_axis(table[0].to_numpy())
    unused = [at for at, x in enumerate(names) if not x and (at == 0 or table[at].isna().all())]
    table = table.set_axis(names, axis=1).iloc[:, [x for x in range(len(names)) if x not in unused]]
    if "" in table:
        raise TraceFileError(f"{path} has a column without a name. Name it, or delete it.")
    if "lp__" in names or "stan_version_major" in settings:
        table = table.iloc[_not_draws(settings, path) :].rename(columns=_bracketed)
    if table.empty:
        raise TraceFileError(f"{path} ends before its first draw. Let the sampler finish.")
    if complaint := totals_among(table.loc[:, [x.lower() not in CHAIN + DRAW for x in table]]):
        raise TraceFileError(f"{path} has totals or notes among its draws. {complaint}")
    return table


def _width(cells: list[str]) -> int:
    """How many cells are filled. The first may be empty above the numbers of the rows."""
    return 1 + sum(bool(cell.strip()) for cell in cells[1:])


def _not_draws(settings: dict[str, str], path: Path) -> int:
    """How many of the first rows of Stan's output are warm-up, or ADVI's mean."""
    method = settings.get("method", "sample")
    if method == "variational":
        return 1
    if method not in ("sample", "generate_quantities", "laplace", "pathfinder"):
        raise TraceFileError(f"{path} comes from Stan's {method}, not draws. Use method=sample.")
    saved = settings.get("save_warmup", "0").lower() in ("1", "true")
    if not saved or settings.get("algorithm", "").lower() == "fixed_param":
        return 0
    warmup = settings.get("num_warmup") or settings["warmup"]
    return math.ceil(int(warmup) / int(settings.get("thin", 1)))


def _bracketed(name: str) -> str:
    element = _STAN_ELEMENT.fullmatch(name)
    return f"{element[1]}[{element[2][1:].replace('.', ',')}]" if element else name
