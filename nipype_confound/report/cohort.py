"""Who was analysed and who was left out: a paper's Table 1, and the losses by reason, site and class."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd

from nipype_confound.data.cohort import Array, Cohort, Variable
from nipype_confound.report.parts import Bullets, Fold, Prose, TextTable
from nipype_confound.results import ResultData
from nipype_confound.wording import counted, percent, series, without_ids

_MOST_REASONS, _MOST_LEVELS, _MOST_SITES = 12, 4, 60
_UNKNOWN = "unknown"


def table_one(results: ResultData) -> Iterator[TextTable]:
    """A row for everyone, for each class and for each site; a column for each other variable."""
    cohort = results.cohort
    by = [variable for variable in (cohort.site, cohort.target) if variable and len(variable.levels) > 1]
    described = [cohort.target, *(each for each in cohort.confounds if each is not cohort.site)]
    columns = [(variable, code) for variable in described for code in _shown_levels(variable, cohort)]
    header = ["group", "n", *(f"{v.name} = {v.levels[code]}" if v.levels else v.name for v, code in columns)]

    def row(name: str, members: Array, divider: Variable | None = None) -> list[str]:
        cells = ("" if variable is divider else _cell(variable, code, members) for variable, code in columns)
        return [name, f"{members.sum():,}", *cells]

    rows = [row("All", np.ones(len(cohort), bool))]
    for variable in by[::-1]:
        rows.append([variable.name, *[""] * (len(header) - 1)])
        rows += [row(level, members, variable) for level, members in _members(variable).items()]
    caption = f"The cohort, by {series(variable.name for variable in by)}" if by else "The cohort"
    kinds = {"n (% of the row)" if each.levels else "mean (SD)" for each in described}
    note = f"Cells give {series(sorted(kinds), 'or')}."
    if cohort.groups is not None:
        note += f" The rows that n counts form {counted(cohort.units.max() + 1, 'independent group')}."
    yield TextTable(caption, header, rows, note=note)


def left_out(results: ResultData) -> Iterator[Prose | TextTable | Fold]:
    cohort = results.cohort
    if not cohort.excluded:
        yield Prose("Nobody was left out.")
        return
    lost = _losses(cohort)
    by = [column for column in ("site", "class") if column in lost]
    yield Prose(" ".join(_summary(cohort, lost)))
    counts = lost["reason"].value_counts()
    rows = [[str(reason), f"{count:,}"] for reason, count in counts.head(_MOST_REASONS).items()]
    if len(counts) > _MOST_REASONS:
        rows.append(["other reasons", f"{counts.iloc[_MOST_REASONS:].sum():,}"])
    yield TextTable("Left out, by reason", ["reason", "n"], rows)
    if by:
        yield _by_site_and_class(cohort, lost)
    names = {"site": cohort.site.name if cohort.site else "", "class": cohort.target.name}
    everyone = [
        [*map(str, labels), ", ".join(who + f" ({n} rows)" * (n > 1) for who, n in Counter(ids).items())]
        for labels, ids in lost.groupby([*by, "reason"])["id"]
    ]
    table = TextTable("Everyone who was left out", [*map(names.__getitem__, by), "reason", "who"], everyone)
    yield Fold(
        f"The {len(lost):,} who were left out, by name" if len(lost) > 1 else "Who was left out", [table]
    )


def notes(results: ResultData) -> Iterator[Fold]:
    if items := without_ids(results.provenance["notes"], results.cohort.subjects):
        yield Fold("How the inputs were read", [Bullets(items)])


def _members(variable: Variable) -> dict[str, Array]:
    """Each level's subjects. Beyond sixty, the smallest levels share a row."""
    sizes = np.bincount(variable.codes, minlength=len(variable.levels))
    shown = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_SITES])
    groups = {variable.levels[code]: variable.codes == code for code in shown}
    if others := len(sizes) - len(shown):
        groups[counted(others, "smaller level")] = ~np.isin(variable.codes, shown)
    return groups


def _shown_levels(variable: Variable, cohort: Cohort) -> list[int]:
    """A column for every class, the second of a confound's two levels, or its largest; one for a number."""
    if variable is cohort.target or len(variable.levels) < 2:
        return list(range(len(variable.levels) or 1))
    largest = np.argsort(-np.bincount(variable.codes), kind="stable")[:_MOST_LEVELS]
    return [1] if len(variable.levels) == 2 else sorted(largest.tolist())


def _cell(variable: Variable, code: int, members: Array) -> str:
    """A column's numbers have the same decimals: those that give the cohort's SD two or three digits."""
    values = variable.values[members]
    if not len(values):
        return ""
    if variable.levels:
        return f"{(values == code).sum():,} ({percent((values == code).mean())})"
    decimals = max(1 - int(np.floor(np.log10(variable.values.std() / 3 or 1))), 0)
    spread = f" ({values.std(ddof=1):,.{decimals}f})" if len(values) > 1 else ""
    return f"{values.mean():,.{decimals}f}{spread}"


def _losses(cohort: Cohort) -> pd.DataFrame:
    """``id`` and ``reason``, with ``site`` and ``class`` where the cohort knows anyone's."""
    ids, reasons, *levels = cohort.excluded_columns().values()
    known, lost = dict(zip(cohort.excluded_levels, levels, strict=True)), {"id": ids, "reason": reasons}
    for column, variable in (("site", cohort.site), ("class", cohort.target)):
        if variable and any(known.get(variable.name, ())):
            lost[column] = [level or _UNKNOWN for level in known[variable.name]]
    return pd.DataFrame(lost)


def _summary(cohort: Cohort, lost: pd.DataFrame) -> Iterator[str]:
    listed = len(cohort) + len(lost)
    verb = "were" if len(lost) > 1 else "was"
    yield f"Of {listed:,} listed, {len(lost):,} ({len(lost) / listed:.1%}) {verb} left out."
    if cohort.site and "site" in lost and len(lost) > 1:
        counts = lost["site"][lost["site"] != _UNKNOWN].value_counts()
        if counts.iloc[0] > 1 and (len(counts) == 1 or counts.iloc[0] > counts.iloc[1]):
            site, count = str(counts.index[0]), counts.iloc[0]
            yield (
                f"The largest number, {count:,}, come from {cohort.site.name} {site}, which is "
                f"{percent(count / (count + _size(cohort.site, site)))} of those listed there."
            )


def _by_site_and_class(cohort: Cohort, lost: pd.DataFrame) -> TextTable:
    groups, kept = {"All together": lost}, [len(cohort)]
    by = [
        variable
        for column, variable in (("site", cohort.site), ("class", cohort.target))
        if variable and column in lost
    ]
    if cohort.site and "site" in lost:
        for site in map(str, lost["site"].value_counts().index[:_MOST_SITES]):
            groups[site] = lost[lost["site"] == site]
            kept.append(_size(cohort.site, site))
    columns = {by[0].name if "site" in lost else "group": list(groups), "left out": []}
    for (name, rows), n_kept in zip(groups.items(), kept, strict=True):
        share = f" ({percent(len(rows) / (len(rows) + n_kept))})" * (name != _UNKNOWN)
        columns["left out"].append(f"{len(rows):,}{share}")
    for level in dict.fromkeys([*cohort.target.levels, *lost["class"]]) if "class" in lost else ():
        columns[f"{cohort.target.name} = {level}"] = [
            f"{(rows['class'] == level).sum():,}" for rows in groups.values()
        ]
    note = "Percentages are of everyone listed in the group."
    return TextTable.of(f"Left out, by {series(variable.name for variable in by)}", columns, note=note)


def _size(variable: Variable, level: str) -> int:
    return int((variable.codes == variable.levels.index(level)).sum()) if level in variable.levels else 0
