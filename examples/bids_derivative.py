"""Do sMRIPrep's grey-matter maps predict age beyond sex? Both levels of the BIDS App, from a script.

    python examples/bids_derivative.py DATASET/derivatives/smriprep OUT

Age and sex are read from the dataset's participants.tsv, phenotype/ or sessions files. The participant
level is optional. On a cluster, run it once for each --participant-label to share out the reading.
"""

import subprocess
import sys

if __name__ == "__main__":
    derivatives, out_dir = sys.argv[1:]
    command = [sys.executable, "-m", "nipype_confound", "bids", derivatives, out_dir]
    # The group level reuses the participant level's work only if these options are the same.
    images = ["--space", "MNI152NLin2009cAsym", "--label", "GM", "--fwhm", "8"]
    model = ["--target", "age", "--confounds", "sex", "--mask-threshold", "0.2"]
    subprocess.run([*command, "participant", *images], check=True)
    subprocess.run([*command, "group", *images, *model], check=True)
