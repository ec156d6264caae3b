"""The package's public names. Run this in a release to draft the record of those that its manual shows."""

import contextlib
import importlib
import inspect
import io
import json
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import nipype_confound
from nipype_confound import cli


def declared_names():
    for module in ("", ".interfaces", ".workflows", ".estimators", ".plotting"):
        imported = importlib.import_module(f"nipype_confound{module}")
        for name in imported.__all__:
            yield f"{imported.__name__}.{name}", _members(getattr(imported, name))
    for command in ("demo", "run", "check", "bids", "audit", "power", "evaluate", "predict", "adapt"):
        with contextlib.redirect_stdout(text := io.StringIO()), contextlib.suppress(SystemExit):
            cli.main([command, "--help-all"])
        yield (
            f"command {command}",
            re.findall(r"(?:^  |, )(--?[a-z][\w-]*)(?=[ ,\n])", text.getvalue(), re.MULTILINE),
        )


def written_names(folder):
    """The files, tables and columns of a run on simulated scores, and of one on simulated classes."""
    rng = np.random.default_rng(0)
    people = pd.DataFrame({"site": rng.choice(["A", "B", "C"], 150), "age": rng.normal(50, 5, 150)})
    people = people.assign(score=rng.normal(size=150), dx=rng.choice(["no", "yes"], 150)).rename(
        "sub-{}".format
    )
    features = pd.DataFrame(rng.normal(size=(150, 5)), people.index).add_prefix("region_")
    options = {
        "strategies": ["images-only", "weighted"],
        "folds": 2,
        "permutations": 3,
        "nprocs": 1,
    }
    for target in ("score", "dx"):
        out = Path(folder, target)
        results = nipype_confound.run_analysis(
            participants=people,
            features=features,
            target=target,
            confounds=["site", "age"],
            out_dir=out,
            draws=10 if target == "dx" else None,
            **options,
        )
        yield f"{target} files", [path.relative_to(out).as_posix() for path in out.rglob("*.*")]
        yield f"{target} dataset", list(results.dataset.variables)
        yield f"{target} provenance", [*results.provenance, *results.provenance["options"]]
        yield f"{target} metric names", [*results.metrics["metric"], *results.strata["metric"]]
        for name in results.table_names:
            yield f"{target} table {name}", list(results.table(name))


def _members(thing):
    if hasattr(thing, "input_spec"):
        inputs, outputs = (spec().copyable_trait_names() for spec in (thing.input_spec, thing.output_spec))
        return [*(f"inputs.{name}" for name in inputs), *(f"outputs.{name}" for name in outputs)]
    if isinstance(thing, dict):
        return list(thing)
    is_ours = inspect.isclass(thing) and not issubclass(thing, Exception)
    members = [name for name in dir(thing) if not name.startswith("_")] if is_ours else []
    if inspect.isfunction(thing) or hasattr(thing, "fit"):
        parameters = inspect.signature(thing).parameters.values()
        for place, each in enumerate(each for each in parameters if each.kind is not each.VAR_KEYWORD):
            members.append(each.name if each.kind is each.KEYWORD_ONLY else f"{each.name} at {place}")
    return members


def shown_names(checkout, folder):
    """The names that the manual spells as code. A member counts only in a passage that names its owner."""
    pages = [checkout / "README.md", *checkout.glob("docs/*.md"), *checkout.glob("examples/*.py")]
    text = "\n\n".join(page.read_text() for page in pages)
    passages = [*re.findall(r"```.*?```", text, re.DOTALL), *re.split(r"\n\n|\n(?=\|)", text)]
    code = " ".join(re.findall(r"```.*?```|`[^`]+`", text, re.DOTALL))

    def spells(passage, name):
        word = re.sub(r"^(in|out)puts\.| at \d+$|.*/", "", name)
        return re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", passage)

    for key, found in declared_names():
        owner = re.split(r"[. ]", key)[-1]
        if about := " ".join(passage for passage in passages if spells(passage, owner)):
            is_analysis = owner in ("run", "run_analysis", "Results")  # the subject of every page
            yield key, [name for name in found if spells(code, name) and (is_analysis or spells(about, name))]
    for key, found in written_names(folder):
        yield key, [name for name in found if spells(code, name)]


if __name__ == "__main__":
    names = {
        key: " ".join(sorted({name.replace(" ", "_") for name in found}))
        for key, found in shown_names(Path(nipype_confound.__file__).parents[1], sys.argv[1])
    }
    Path(sys.argv[2]).write_text(json.dumps(names, indent=1) + "\n")
