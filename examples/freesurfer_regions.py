"""Do cortical thickness and subcortical volumes predict age better than site and head size alone?

    python examples/freesurfer_regions.py SUBJECTS_DIR participants.tsv OUT

The table has the columns participant_id, age and site. Head size, eTIV, is read from the stats files.
"""

import sys

from nipype_confound import run_analysis

if __name__ == "__main__":
    subjects_dir, participants, out_dir = sys.argv[1:]
    results = run_analysis(
        freesurfer=subjects_dir,
        measures=["thickness", "aseg"],
        participants=participants,
        target="age",
        confounds=["site", "eTIV"],
        strategies=["confounds-only", "images-only", "adjusted-train"],
        out_dir=out_dir,
    )
    print(results.metrics.query("metric == 'mae'").to_string(index=False))
