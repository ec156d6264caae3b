"""The functions show their keywords to ``help()`` and to editors."""

import inspect
import pydoc
from pathlib import Path
from typing import get_args, get_type_hints

import pytest

from nipype_confound import adapt, predict, run_analysis, run_audit, run_evaluation, run_power
from nipype_confound.options import keywords
from nipype_confound.options.settings import groups_of, keywords_source, unused_by
from nipype_confound.workflows import init_confound_wf, init_confounding_power_wf

COMMANDS = {
    run_analysis: "run",
    run_audit: "audit",
    run_power: "power",
    predict: "predict",
    adapt: "adapt",
    run_evaluation: "evaluate",
    init_confound_wf: "run",
    init_confounding_power_wf: "power",
}


@pytest.mark.parametrize("function", COMMANDS)
def test_a_function_shows_exactly_the_options_that_it_takes(function):
    declared = {
        name: each for group in groups_of(COMMANDS[function]) for name, each in group.declarations().items()
    }
    assert set(inspect.signature(function).parameters) - {"model", "new_model", "out_dir", "name"} == set(
        declared
    ) - unused_by(COMMANDS[function])
    assert declared["participants"].help in pydoc.render_doc(function)
    (typed,) = get_args(get_type_hints(function)["options"])
    assert set(typed.__annotations__) == set(declared), "run `make keywords`"


def test_the_keywords_for_editors_are_current():
    assert Path(keywords.__file__).read_text() == keywords_source(), "run `make keywords`"
