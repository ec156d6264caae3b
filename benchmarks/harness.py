"""The command line that every benchmark shares, and the printing and checking of its tables.

A script is a list of parts. A part takes the parsed arguments and yields titled tables. With ``--write``
each becomes a file in docs/tables, which a page of the manual includes by a link on a line of its own.
"""

import argparse
import re
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

CHECKOUT = Path(__file__).resolve().parents[1]
T = TypeVar("T")
Cells = Mapping[str, Any]
"""One row of a table, by column. A column that does not apply is left out."""
Tables = Iterator[tuple[str, pd.DataFrame | Mapping[str, Cells]]]


@dataclass(frozen=True)
class Estimate:
    """A figure with its Monte Carlo standard error."""

    value: float
    error: float

    @classmethod
    def mean_of(cls, values: pd.Series) -> "Estimate":
        """Return the mean of independent values."""
        return cls(values.mean(), values.sem())

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        digits = 2 if abs(self.value) < 2 else 1
        return f"{self.value:z.{digits}f}" + ("" if np.isnan(self.error) else f" ±{self.error:.{digits}f}")


@dataclass(frozen=True)
class Rate(Estimate):
    """A percentage of cohorts. The manual gives it without its error, and in bold outside its `limits`."""

    limits: tuple[float, float] = (0, 100)


class Run(argparse.Namespace):
    """The arguments of a script, and the sizes that follow from them."""

    parts: list[str]
    quick: bool
    only: list[str] | None
    repeats: int | None
    data: Path
    scratch: Path
    write: bool

    def size(self, full: T, quick: T) -> T:
        """Return the value for this mode."""
        return quick if self.quick else full

    def seeds(self, full: int, quick: int = 1, first: int = 0) -> range:
        """Return the seeds of a simulation, as many as ``--repeats`` if that was given."""
        return range(first, first + (self.repeats or self.size(full, quick)))

    def chosen(self, cases: Mapping[str, T], quick: Sequence[str] = ("",)) -> Iterator[tuple[str, T]]:
        """Yield the cases whose names hold a text of ``--only``, or else in quick mode one of `quick`.

        A text that is a case's whole name chooses no other.
        """
        texts = self.only or self.size([""], list(quick))
        for name, case in cases.items():
            if name in texts or any(text in name for text in texts if text not in cases):
                if not self.quick:
                    print(f"  {name} ...", file=sys.stderr, flush=True)
                yield name, case


Part = Callable[[Run], Tables]


def is_installed(peer: str) -> bool:
    """Return whether a package that we are compared with is there, and say so if it is not."""
    if find_spec(peer) is None:
        print(f"{peer} is not installed, so the comparison with it is left out.")
        return False
    return True


def main(description: str | None, parts: Sequence[Part], **flags: Mapping[str, Any]) -> None:
    """Run the parts that the command line names, or all of them, and print their tables.

    Parameters
    ----------
    description : str
    parts : sequence of callable
        A function's name is that of its subcommand, and its docstring's first line is the help.
    **flags
        The script's own flags, each with its keywords for `argparse`.
    """
    by_name = {part.__name__.replace("_", "-"): part for part in parts}
    listed = "".join(f"\n  {name:16}{str(part.__doc__).splitlines()[0]}" for name, part in by_name.items())
    parser = argparse.ArgumentParser(
        description=f"{description}\nparts:{listed}", formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help="all, unless you name some")
    parser.add_argument("--quick", action="store_true", help="only check that it runs, on tiny sizes")
    parser.add_argument("--only", nargs="+", metavar="TEXT", help="the cases whose names hold such a text")
    parser.add_argument("--repeats", type=int, metavar="N", help="cohorts, seeds or draws for each case")
    parser.add_argument(
        "--data",
        type=Path,
        default=CHECKOUT.parent / "shared" / "data",
        help="the folder of public data (default: ../shared/data, beside the checkout)",
    )
    parser.add_argument("--scratch", type=Path, help="a folder that keeps simulated files between runs")
    parser.add_argument(
        "--write", action="store_true", help="write the tables for the manual, in docs/tables"
    )
    for name, keywords in flags.items():
        parser.add_argument(f"--{name}", **keywords)
    run = parser.parse_args(namespace=Run())
    if unknown := [name for name in run.parts if name not in by_name]:
        parser.error(f"there is no part '{unknown[0]}'; choose from {', '.join(by_name)}")
    if run.write and run.quick:
        parser.error("--quick measures nothing, so it has no tables to --write")
    with tempfile.TemporaryDirectory() as temporary:
        run.scratch = run.scratch or Path(temporary)
        faults = [fault for name in run.parts or by_name for fault in _shown(run, name, by_name[name](run))]
    if faults:
        raise SystemExit("\n".join(faults))


def _shown(run: Run, part: str, tables: Tables) -> Iterator[str]:
    """Print each table, and yield a sentence for each that is empty or has a figure that is not finite."""
    title = None
    for title, table in tables:
        if isinstance(table, pd.DataFrame):
            cells, shown = list(table.to_numpy().flat), table
        else:
            cells = [cell for row in table.values() for cell in row.values()]
            shown = pd.DataFrame(list(table.values()), list(table))
        print(f"\n{part}: {title}", shown.map(_text).to_string(), sep="\n", flush=True)
        if not cells or not all(isinstance(cell, str) or np.isfinite(float(cell)) for cell in cells):
            yield f"{part}: '{title}' is empty, or has a figure that is not finite."
        elif run.write:
            _write(run, part, title, shown)
    if title is None:
        yield f"{part}: nothing was measured."


def _write(run: Run, part: str, title: str, table: pd.DataFrame) -> None:
    """Write a table as Markdown, above the command that gives it. The command's options are its size."""
    script, words = Path(sys.argv[0]).stem, [part]
    for name, value in vars(run).items():
        if value and name not in ("parts", "write") and not isinstance(value, Path):
            values = [] if value is True else value if isinstance(value, list) else [value]
            words += [f"--{name.replace('_', '-')}", *map(str, values)]

    def label(name: Any) -> str:
        return ", ".join(map(str, name)) if isinstance(name, tuple) else str(name)

    rows = [[title, *map(label, table.columns)], ["---"] * (1 + table.shape[1])]
    rows += [[label(name), *map(_markdown, cells)] for name, *cells in table.itertuples(name=None)]
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows]
    stem = "-".join(re.findall("[a-z0-9]+", f"{script} {part} {title}".lower()))
    path = CHECKOUT / "docs" / "tables" / f"{stem}.md"
    path.parent.mkdir(exist_ok=True)
    command = f"`python benchmarks/{script}.py {shlex.join(words)}`"
    path.write_text("\n".join([*lines, "", command, ""]), encoding="utf-8")
    print(f"Written to {path.relative_to(CHECKOUT)}")


def _markdown(cell: Any) -> str:
    if not isinstance(cell, Rate):
        return _text(cell, digits=3)
    low, high = cell.limits
    figure = f"{round(cell.value, 1):g}"
    return figure if low <= float(figure) <= high else f"**{figure}**"


def _text(cell: Any, digits: int = 4) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return (
        "" if np.isnan(cell) else f"{cell:,.0f}" if abs(cell) >= 999 else f"{round(cell, digits):z.{digits}g}"
    )
