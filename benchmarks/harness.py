"""The command line that every benchmark shares, and the printing and checking of its tables.

A script is a list of parts. A part takes the parsed arguments and yields titled tables.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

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


class Run(argparse.Namespace):
    """The arguments of a script, and the sizes that follow from them."""

    parts: list[str]
    quick: bool
    only: list[str] | None
    repeats: int | None
    data: Path
    scratch: Path

    def size(self, full: T, quick: T) -> T:
        """Return the value for this mode."""
        return quick if self.quick else full

    def seeds(self, full: int, quick: int = 1, first: int = 0) -> range:
        """Return the seeds of a simulation, as many as ``--repeats`` if that was given."""
        return range(first, first + (self.repeats or self.size(full, quick)))

    def chosen(self, cases: Mapping[str, T], quick: Sequence[str] = ("",)) -> Iterator[tuple[str, T]]:
        """Yield the cases whose names hold a text of ``--only``, or else in quick mode one of `quick`."""
        texts = self.only or self.size([""], list(quick))
        for name, case in cases.items():
            if any(text in name for text in texts):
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
        default=Path(__file__).resolve().parents[2] / "shared" / "data",
        help="the folder of public data (default: ../shared/data, beside the checkout)",
    )
    parser.add_argument("--scratch", type=Path, help="a folder that keeps simulated files between runs")
    for name, keywords in flags.items():
        parser.add_argument(f"--{name}", **keywords)
    run = parser.parse_args(namespace=Run())
    if unknown := [name for name in run.parts if name not in by_name]:
        parser.error(f"there is no part '{unknown[0]}'; choose from {', '.join(by_name)}")
    with tempfile.TemporaryDirectory() as temporary:
        run.scratch = run.scratch or Path(temporary)
        faults = [fault for name in run.parts or by_name for fault in _shown(name, by_name[name](run))]
    if faults:
        raise SystemExit("\n".join(faults))


def _shown(part: str, tables: Tables) -> Iterator[str]:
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
    if title is None:
        yield f"{part}: nothing was measured."


def _text(cell: Any) -> str:
    if not isinstance(cell, float):
        return str(cell)
    return "" if np.isnan(cell) else f"{cell:,.0f}" if abs(cell) >= 1000 else f"{round(cell, 4):z.4g}"
