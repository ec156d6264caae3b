"""Does grey matter predict age once site is accounted for? From T1 images to the report, in one workflow.

    python examples/spm_segmentation.py participants.tsv OUT T1_FOLDER/*.nii

This needs SPM12. The table has the columns participant_id, age and site, and each image's name holds
its subject's ID. If the maps exist already, `nipype-confound run --images 'smwc1*.nii'` needs no SPM.
"""

import sys
from pathlib import Path

from nipype import Node, Workflow
from nipype.interfaces import spm

from nipype_confound.workflows import init_confound_wf


def init_study_wf(participants: Path, out_dir: Path, t1_files: list[Path]) -> Workflow:
    priors = Path(spm.Info.path(), "tpm", "TPM.nii")
    # Each class is (prior, Gaussians, native outputs, warped outputs); only modulated grey matter is kept.
    tissues = [
        ((str(priors), number), gaussians, (False, False), (False, number == 1))
        for number, gaussians in enumerate((1, 1, 2, 3, 4, 2), start=1)
    ]
    segment = Node(spm.NewSegment(channel_files=t1_files, tissues=tissues), name="segment")
    analysis = init_confound_wf(
        out_dir=out_dir,
        participants=participants,
        target="age",
        confounds=["site"],
        fwhm=8,
        mask_threshold=0.2,
    )
    workflow = Workflow("study", base_dir=f"{out_dir}-work")
    workflow.connect(segment, "modulated_class_images", analysis, "inputnode.images")
    return workflow


if __name__ == "__main__":
    participants, out_dir, *t1_files = (Path(argument).absolute() for argument in sys.argv[1:])
    init_study_wf(participants, out_dir, t1_files).run()
    print(f"The report is {out_dir / 'report.html'}")
