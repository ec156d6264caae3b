"""The interface that draws a share of the report's figures, so that several cores can."""

from pathlib import Path
from typing import Any

from nipype.interfaces.base import File, TraitedSpec, traits

from nipype_confound.interfaces.base import Step
from nipype_confound.interfaces.study import PartInputSpec, share
from nipype_confound.results import ResultData

_ON_A_BRAIN = ("brain", "slices")
"""How the names of the figures that need nilearn begin. Importing it takes as long as several figures."""


class _DrawFiguresInputSpec(PartInputSpec):
    results_file = File(exists=True, mandatory=True, desc="from CollectResults")


class _DrawFiguresOutputSpec(TraitedSpec):
    figure_files = traits.List(File(exists=True), desc="SVG files, for WriteDerivative")


class DrawFigures(Step):
    """The last part draws any brains, and the others share the rest.

    The last worker is the one that idles while a step runs alone, and so has had time to import nilearn.
    """

    input_spec = _DrawFiguresInputSpec
    output_spec = _DrawFiguresOutputSpec
    late_imports = (
        "matplotlib",
        "matplotlib.figure",
        "nipype_confound.report.html",
        "sklearn",
        "nilearn.plotting",
    )

    def _outputs_in(self, folder: Path) -> dict[str, Any]:
        from nipype_confound.report.contents import figures

        results, part, n_parts = (
            ResultData.read(self.inputs.results_file),
            self.inputs.part,
            self.inputs.n_parts,
        )
        every = figures(results)
        brains = [name for name in every if name.startswith(_ON_A_BRAIN)]
        if not brains or n_parts == 1:
            ours = share(list(every), part, n_parts, in_turn=True)
        elif part < n_parts - 1:
            ours = share([name for name in every if name not in brains], part, n_parts - 1, in_turn=True)
        else:
            ours = brains
        for name in ours:
            (folder / f"{name}.svg").write_bytes(every[name].svg(results))
        return {"figure_files": [str(folder / f"{name}.svg") for name in ours]}
