"""How a saved model fares at a new site, leaving out each site of IXI and ABIDE in turn.

python benchmarks/new_site.py DATA_FOLDER [--draws 20] [--figure docs/images/new_site.svg]
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cohorts import problems

from nipype_confound.data.splits import Split
from nipype_confound.io.inputs import gather
from nipype_confound.models.adaptation import Adapter, LocalSubjects, NewSite, are_unlike
from nipype_confound.models.model import Model, kept_loadings
from nipype_confound.models.strategies import STRATEGIES
from nipype_confound.models.transforms import TRANSFORMS
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions

SIZES, FEWEST_TESTED = (5, 10, 15, 20), 5
"""A site takes part if some subjects are left after the largest size, so that all sizes share the sites."""


def cohorts(data: Path) -> dict:
    def read(tables, participants, **options):
        people = ParticipantOptions(participants=data / participants, outliers="keep", **options)
        inputs = gather(people, FeatureOptions(features=[data / name for name in tables]), MaskOptions())
        return inputs.cohort, inputs.table[1]

    def ixi(table, key="scan_id", target="age"):
        return read([f"ixi/{table}"], "ixi/participants.tsv", id_column=key, target=target, confounds="site")

    def abide(target):
        tables = ["abide/aseg_table.tsv", *(f"abide/{side}h.aparc_table_thickness.tsv" for side in "lr")]
        options = {"id_column": "FILE_ID", "na_values": "-9999", "target": target, "confounds": "SITE_ID"}
        return read(tables, "abide/Phenotypic_V1_0b_preprocessed1.csv", **options)

    return {
        "IXI, ANTsXNet": ixi("antsxnetThickness.csv"),
        "ABIDE": abide("AGE_AT_SCAN"),
        "IXI, classic ANTs": ixi("antsThickness.csv"),
        "IXI, FreeSurfer": ixi("IXI_aparc_thickness.csv", "participant_id"),
        "IXI, over 47": ixi("antsThickness.csv", target="age > 47"),
        "ABIDE, autism": abide("DX_GROUP == 1"),
    }


def saved_model(cohort, features, split, name) -> Model:
    """What a run saves, without the files between its nodes."""
    fitted, nobody = (
        problems(cohort, features, split, [name])[name].fit(for_saving=True),
        cohort.take(np.empty(0, int)),
    )
    transform = TRANSFORMS[STRATEGIES[name].transform](cohort, split, 1, lambda: [features])
    train, feature_map = transform.apply(features, with_test=False)
    loadings = fitted.data.features.duals(kept_loadings(fitted.learnt[0], features.shape[1])).T @ train
    parts = (transform.regressors, feature_map, loadings, fitted.predictor, fitted.statistics)
    return Model(name, nobody.target, nobody.confounds, *parts, bound=None, sites=fitted.sites)


def left_out(cohort, features, name):
    """Each site's subjects, ready to adapt a model of the other sites."""
    for code in np.flatnonzero(np.bincount(cohort.site.codes) >= max(SIZES) + FEWEST_TESTED):
        is_new = cohort.site.codes == code
        model, own = saved_model(cohort, features, Split.of(~is_new, is_new), name), cohort.take(is_new)
        confounds = list(own.with_unknown_site().confounds) if model.uses else []
        subjects = LocalSubjects(features[is_new], confounds, own.target.values, own.units, is_new[is_new])
        yield code, Adapter(NewSite(model, cohort.site.name), subjects)


def trials(cohort, features, name, sizes, n_draws, how="random") -> pd.DataFrame:
    """Means over draws, then over sites. The error is the MAE, or for classes the Brier score."""
    rows, power = [], 1 + cohort.target.is_categorical
    for code, adapter in left_out(cohort, features, name):
        rng, targets, plain = np.random.default_rng(code), adapter.subjects.targets, adapter.unadapted
        raw = adapter.site.model.predict(*adapter.subjects.of(adapter.everyone))[0]
        if how == "no target":
            adapter = replace(adapter, subjects=replace(adapter.subjects, targets=None))
        if how == "no record":
            adapter = replace(
                adapter, site=NewSite(replace(adapter.site.model, sites=None), cohort.site.name)
            )
        pool = np.flatnonzero(targets <= np.median(targets)) if how == "younger half" else adapter.everyone
        pool = np.flatnonzero(targets == 0) if how == "controls" else pool
        for size in (size for size in sizes if size <= len(pool)):
            for _ in range(n_draws):
                learnt = rng.choice(pool, size, replace=False)
                tested = np.setdiff1d(adapter.everyone, learnt)
                forecast, true = adapter.tried(learnt, tested), targets[tested]
                before, after = np.abs(true - raw[tested]), np.abs(true - forecast.predicted)
                row = {
                    "site": code,
                    "n": size,
                    "unadapted": (before**power).mean(),
                    "adapted": (after**power).mean(),
                }
                row["local mean"] = (np.abs(true - targets[learnt].mean()) ** power).mean()
                if forecast.margins is not None:
                    row["plain cover"] = (before <= adapter.site.model.predictor.margin).mean()
                    row["average cover"] = (before <= plain.margins[tested]).mean()
                    row["cover"] = (after <= forecast.margins).mean()
                    row["width"] = forecast.margins.mean() / adapter.site.model.predictor.margin
                    row["average width"] = plain.margins.mean() / adapter.site.model.predictor.margin
                    row["unlike"] = float(are_unlike(adapter.learn(learnt), forecast.positions[:, 0]))
                rows.append(row)
    by_site = pd.DataFrame(rows).groupby(["n", "site"]).mean()
    table = by_site.groupby("n").mean().assign(sites=by_site.groupby("n").size())
    if "cover" in table:
        worst = by_site[["plain cover", "average cover", "cover"]].groupby("n").min()
        table = table.join(worst.add_prefix("worst "))
    return table.assign(ratio=table["adapted"] / table["unadapted"])


def draw(curves: dict[str, pd.DataFrame], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure((7.2, 2.9), layout="constrained")
    for ax, (title, curve) in zip(figure.subplots(1, len(curves)), curves.items(), strict=True):
        start = curve["unadapted"].mean()
        ax.axhline(start, color="#D55E00", linewidth=1, label="unadapted")
        ax.plot([0, *curve.index], [start, *curve["adapted"]], "o-", color="#0072B2", label="adapted")
        ax.plot(curve.index, curve["local mean"], "s--", color="0.5", label="local mean")
        ax.set(title=title, xlabel="Local subjects", ylabel="MAE, years", xticks=[0, *curve.index])
        ax.set_ylim(0, 1.1 * ax.get_ylim()[1])
        ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="lower left")
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "new_site"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--figure", type=Path)
    arguments, curves = parser.parse_args(), {}
    for title, (cohort, features) in cohorts(arguments.data).items():
        cases, draws = [("images-only", "random")], arguments.draws * (5 if title.startswith("IXI") else 1)
        if is_headline := title in ("IXI, ANTsXNet", "ABIDE"):
            cases += [
                ("images-only", "younger half"),
                ("images-only", "no record"),
                ("offset-corrected", "random"),
            ]
            cases += [(name, how) for name in ("combat", "adjusted-train") for how in ("random", "no target")]
        elif cohort.target.is_categorical:
            cases += [("images-only", "controls")]
        tables = {
            case: trials(
                cohort, features, case[0], SIZES if is_headline and case == cases[0] else [10], draws, case[1]
            )
            for case in cases
        }
        print(f"\n{title}\n{pd.concat(tables).round(3).to_string()}", flush=True)
        curves |= {title: tables[cases[0]]} if is_headline else {}
    if arguments.figure:
        draw(curves, arguments.figure)
