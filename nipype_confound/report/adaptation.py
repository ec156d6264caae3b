"""What `adapt` returns and reports: what was learnt of each site, and what that gained there."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd

from nipype_confound.io.adaptation import Adapted, AdaptedSite
from nipype_confound.models.adaptation import cross_validate_adaptation, median_site_effect
from nipype_confound.report.parts import Bullets, Collapsible, Prose, TextTable
from nipype_confound.wording import counted, number, printable, series, without_ids

_TITLE = "A model adapted to a new site"
_HEADINGS = {"mae": "MAE", "mean_error": "Mean error", "width": "Interval's width", "brier": "Brier score"}
_NO_TARGET = (
    "As --assume-alike says, the local subjects are taken to resemble those from whom the training sites "
    "were learnt. If their mean target differs, every prediction at this site is off alike, and nothing "
    "here can show it."
)


@dataclass(frozen=True, eq=False, repr=False)
class Adaptation:
    """The files that `adapt` wrote, and its check on the local subjects.

    Attributes
    ----------
    model_file, report_file : str
    predictions, scores, curve : DataFrame
        They are empty where no target was given. With several sites, the first column is ``site``.
    """

    model_file: str
    report_file: str
    _adapted: Adapted

    @property
    def predictions(self) -> pd.DataFrame:
        """Each local subject, as predicted `unadapted`, and `adapted` to the others of their site."""
        return self._by_site([site.predictions for site in self._sites])

    @property
    def scores(self) -> pd.DataFrame:
        """The errors of those predictions and, for a score, of guessing the other local subjects' mean."""
        return self._by_site([site.scores for site in self._sites])

    @property
    def curve(self) -> pd.DataFrame:
        """For a score: the MAE by the number of local subjects, as far as these subjects show it."""
        return self._by_site([site.curve for site in self._sites])

    def __repr__(self) -> str:
        lines = [self._overview(), *(f"Warning: {text}" for text in self._cautions())]
        lines += self._sites[0].findings() if len(self._sites) == 1 else ()
        text = "\n".join(fill(printable(line), 100) for line in lines)
        if table := self._table():
            frame = pd.DataFrame([list(map(printable, row)) for row in table.rows], columns=table.header)
            text += f"\n\n{table.caption}\n{frame.to_string(index=False)}"
        return text

    @cached_property
    def _sites(self) -> list["_SiteCheck"]:
        return list(map(_SiteCheck, self._adapted.sites))

    def _by_site(self, tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
        if len(tables) == 1 or tables[0].empty:
            return tables[0]
        levels = [site.local.level for site in self._adapted.sites]
        return pd.concat(tables, keys=levels, names=["site"]).reset_index("site").reset_index(drop=True)

    def _table(self) -> TextTable | None:
        if (scores := self.scores).empty:
            return None
        sizes = np.repeat([len(site.cohort) for site in self._adapted.sites], len(scores) // len(self._sites))
        columns = (
            {"Site": list(scores["site"].mask(scores["site"].duplicated(), ""))} if "site" in scores else {}
        )
        columns |= {"Model": list(scores["model"])} | {
            heading: ["" if np.isnan(value) else number(value) for value in scores[name]]
            for name, heading in _HEADINGS.items()
            if name in scores
        }
        note = (
            "Unadapted is the model with this site taken as average. So few subjects give rough scores, and "
            "either row may be the better by chance. Both are too good if any of them trained the model."
        )
        if "coverage" in scores:
            columns["In the interval"] = [
                "" if np.isnan(share) else f"{round(share * n_scans)} of {n_scans}"
                for share, n_scans in zip(scores["coverage"], sizes, strict=True)
            ]
            note += " An error is predicted less observed. Local mean guesses the others' mean, with no scan."
        return TextTable.of("Each local subject, predicted after adapting to the others", columns, note=note)

    def _overview(self) -> str:
        model, sites = self._adapted.model, [site.local for site in self._adapted.sites]
        noun = "local subject" if self._adapted.inputs.cohort.groups is None else "local group"
        where = (
            f"{sites[0].column} {series(site.level for site in sites)}"
            if sites[0].level
            else "one unnamed site"
        )
        people = counted(sum(site.n_people for site in sites), noun)
        return f"The {model.strategy} model of '{model.target.name}', adapted to {where} with {people}."

    def _cautions(self) -> list[str]:
        return [*self._adapted.inputs.cohort.warnings, *([] if self._sites[0].has_targets else [_NO_TARGET])]


@dataclass(frozen=True, eq=False)
class _SiteCheck:
    """What was learnt of one site, and what that gained on its own subjects."""

    adapted: AdaptedSite

    @property
    def has_targets(self) -> bool:
        return self.adapted.adapter.subjects.targets is not None

    @property
    def predictions(self) -> pd.DataFrame:
        return self._cross_validated[0]

    @property
    def scores(self) -> pd.DataFrame:
        return self._cross_validated[1]

    @cached_property
    def _cross_validated(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        return cross_validate_adaptation(self.adapted.adapter, self.adapted.cohort.subjects)

    @cached_property
    def curve(self) -> pd.DataFrame:
        has_curve = self.has_targets and not self.adapted.model.target.is_categorical
        return self.adapted.adapter.curve() if has_curve else pd.DataFrame()

    def findings(self) -> Iterator[str]:
        model, local = self.adapted.model, self.adapted.local
        if local.terms and model.feature_map:
            shift, scale = median_site_effect(model.feature_map, local.terms)
            scaled = "" if scale is None else f", and is divided by {number(scale)}"
            yield (
                f"The site's effect on the features is learnt from {local.terms.n_people:,} of them. The "
                f"median feature moves by {number(shift, 2)} standard deviations{scaled}."
            )
        if (calibration := local.calibration) is None:
            return
        if model.target.is_categorical:
            moves = zip(model.target.levels[-len(calibration.shift) :], calibration.shift, strict=True)
            each = series(f"{number(move, 2, sign='+')} for {level}" for level, move in moves)
            yield (
                f"The log odds move by {each}. "
                "That brings the local subjects towards the training subjects of the same class. Their mix "
                "of classes plays no part, so the probabilities still assume the training's."
            )
            return
        centre, seen = calibration.centre, calibration.seen_shift[0]
        yield (
            f"On average the local subjects were predicted {number(abs(seen))} too "
            f"{'low' if seen > 0 else 'high'}. So few subjects could overstate that, so the correction is "
            f"shrunk: their mean prediction of {number(centre)} becomes "
            f"{number(centre + calibration.shift[0])}. Other predictions move with it, and their distance "
            f"from it is multiplied by {number(1 + calibration.slope)}."
        )
        yield (
            f"A person's 95% interval is their prediction ± {number(calibration.margin)} at that mean, and "
            "its width changes with the prediction. It holds for people like the local subjects."
        )
        if model.gap_line:
            yield f"Corrected gaps at this site move by {number(-local.gap_shift, sign='+')}."


def write_adaptation_report(adapted: Adapted, model_file: Path) -> Adaptation:
    """Write the page that goes beside an adapted model. Do so first, so that no model is left without one.

    Parameters
    ----------
    adapted : Adapted
    model_file : Path
        Where the model will be written.

    Returns
    -------
    Adaptation
    """
    from nipype_confound.report.figures import adaptation_figures
    from nipype_confound.report.html import write_page
    from nipype_confound.report.sections import Section

    done = Adaptation(str(model_file), str(report_beside(model_file)), adapted)
    sections = [
        Section("Warnings", [_warnings]),
        Section("What was learnt", [_learnt]),
        Section("On the local subjects", [_checked, adaptation_figures]),
        Section("Inputs", [_inputs]),
    ]
    with TemporaryDirectory() as folder:
        write_page(Path(folder), _TITLE, done._overview(), sections, done)
        page = Path(folder, "report.html").read_bytes()
    model_file.parent.mkdir(parents=True, exist_ok=True)
    Path(done.report_file).write_bytes(page)
    return done


def report_beside(model_file: Path) -> Path:
    """Return the path of an adapted model's report."""
    return model_file.with_name(f"{model_file.stem}_report.html")


def is_adaptation_report(path: Path) -> bool:
    """Return whether a file is a report that `adapt` wrote."""
    return path.is_file() and _TITLE.encode() in path.read_bytes()


def _warnings(done: Adaptation) -> Iterator[Any]:
    if cautions := done._cautions():
        yield Bullets(cautions)


def _learnt(done: Adaptation) -> Iterator[Any]:
    for site in done._sites:
        parts, local = [*map(Prose, site.findings()), *_expected(site.adapted)], site.adapted.local
        summary = f"{local.column} {local.level} (n = {local.n_people:,})"
        yield from [Collapsible(summary, parts)] if len(done._sites) > 1 else parts


def _expected(adapted: AdaptedSite) -> Iterator[Prose]:
    site, record = adapted.adapter.site, adapted.model.sites
    if record and len(record.counts) and site.scale.has_slope:
        how = "each predicted from the other sites" if record.were_left_out else "each subject held out"
        yield Prose(
            f"At {counted(len(record.counts), 'training site')}, {how}, the mean error ran from "
            f"{number(-record.shifts.max(), sign='+')} to {number(-record.shifts.min(), sign='+')}. Before "
            "any local subject was seen, this site's was expected to lie within "
            f"± {number(site.prior(adapted.local.terms).reach)}."
        )


def _checked(done: Adaptation) -> Iterator[Any]:
    if table := done._table():
        yield table


def _inputs(done: Adaptation) -> Iterator[Any]:
    inputs = done._adapted.inputs
    left_out = f"{counted(len(inputs.cohort), 'scan')} used; {len(inputs.cohort.excluded):,} left out."
    yield Bullets(
        [
            f"The adapted model is {Path(done.model_file).name}.",
            left_out,
            *without_ids(inputs.cohort.notes, inputs.cohort.subjects),
        ]
    )
