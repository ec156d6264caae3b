"""The brain-age gap in IXI and ABIDE: python benchmarks/gap_public.py DATA_FOLDER

First the age bias before and after correction. Then sham patients, drawn at random but for their age, so that
every difference found is false.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from gap import gaps_of, verdicts
from scipy.special import expit

from nipype_confound.io.inputs import gather
from nipype_confound.numerics import standardised, stream
from nipype_confound.options.table import FeatureOptions, MaskOptions, ParticipantOptions

N_SHAMS = 200
IXI = {"participants": "ixi/participants.tsv", "target": "age", "confounds": ["site", "sex"]}
ABIDE = {
    "participants": "abide/Phenotypic_V1_0b_preprocessed1.csv",
    "id_column": "FILE_ID",
    "target": "AGE_AT_SCAN",
    "confounds": ["SITE_ID", "SEX"],
    "query": "DX_GROUP == 2",
}
COHORTS = {
    "IXI, ANTs": (IXI | {"id_column": "scan_id"}, ["ixi/antsxnetThickness.csv"]),
    "IXI, FreeSurfer": (IXI | {"id_column": "participant_id"}, ["ixi/IXI_aparc_thickness.csv"]),
    "ABIDE controls": (ABIDE, ["abide/lh.aparc_table_thickness.tsv", "abide/rh.aparc_table_thickness.tsv"]),
}

if __name__ == "__main__":
    data = Path(sys.argv[1])
    for name, (people, tables) in COHORTS.items():
        inputs = gather(
            ParticipantOptions(**people | {"participants": data / people["participants"]}, outliers="drop"),
            FeatureOptions(features=[data / table for table in tables]),
            MaskOptions(),
        )
        cohort, features = inputs.cohort, inputs.table[1]
        ages = cohort.target.values
        before, after = (np.corrcoef(ages, each)[0, 1] for each in gaps_of(cohort, features, 0))
        shams, older = [], []
        for number in range(N_SHAMS):
            is_patient = stream(number, "sham").random(len(ages)) < expit(1.5 * standardised(ages) - 1)
            shams.append(verdicts(cohort.with_roles(train_on=~is_patient), features, number))
            older.append(ages[is_patient].mean() - ages[~is_patient].mean())
        print(f"{name}: n = {len(ages)}, r = {before:.2f} and {after:z.2f}; shams {np.mean(older):.0f} older")
        print(pd.DataFrame(shams).mean().round(1).to_dict(), flush=True)
