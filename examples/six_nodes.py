"""The six main nodes wired by hand, on a simulated cohort: adjust, weigh, fit, permute and score.

    python examples/six_nodes.py FOLDER

It prints the scores, and predicts a subject from their raw image. The numbers are those of the strategy
``adjusted-weighted``. Leave out a node to leave out its remedy.
"""

import sys
from pathlib import Path

import pandas as pd
from nipype import Node, Workflow

from nipype_confound import interfaces as ni
from nipype_confound import predict, simulate_cohort


def init_chain_wf(images: list[Path], participants: Path, target: str, confounds: list[str]) -> Workflow:
    mask = Node(ni.MaskImages(images=images), "mask")
    cohort = Node(ni.LoadCohort(participants=participants, target=target, confounds=confounds), "cohort")
    split = Node(ni.MakeSplits(), "split")
    adjust = Node(ni.AdjustConfounds(), "adjust")
    weigh = Node(ni.DensityWeights(), "weigh")
    fit = Node(ni.WeightedGPR(), "fit")
    permute = Node(ni.RestrictedPermutation(), "permute")
    evaluate = Node(ni.StratifiedEvaluation(), "evaluate")

    workflow = Workflow("chain")
    for source, file, users in [
        (mask, "features_file", [cohort, adjust]),
        (cohort, "cohort_file", [split, adjust, weigh, fit, permute, evaluate]),
        (split, "splits_file", [weigh, fit, permute, evaluate]),
        (adjust, "features_file", [fit, permute]),
        (weigh, "weights_file", [fit, permute]),
        (fit, "fit_file", [evaluate]),
    ]:
        for user in users:
            workflow.connect(source, file, user, file)
    workflow.connect(permute, "null_file", evaluate, "null_files")
    # Nipype would delete the outputs that feed no other node, such as the model.
    workflow.config["execution"]["remove_unnecessary_outputs"] = False
    return workflow


if __name__ == "__main__":
    folder = Path(sys.argv[1] if len(sys.argv) > 1 else "six-nodes").absolute()
    simulated = simulate_cohort(folder / "simulated", n_subjects=100)
    workflow = init_chain_wf(simulated.images, simulated.participants, "score", ["site"])
    workflow.base_dir = folder
    outputs = {node.name: node.result.outputs for node in workflow.run()}

    metrics = pd.read_csv(outputs["evaluate"].metrics_table, sep="\t")
    print(metrics[["metric", "value", "low", "high", "p_value"]].to_string(index=False))
    (model,) = outputs["fit"].model_files
    print(predict(model, images=simulated.images[0], participants=simulated.participants))
