"""Who and what is analysed, in memory. Nothing here reads a file or fits a model to features.

cohort
    `Cohort`: the subjects, with their target, confounds, groups and roles.
targets
    `Target` and its kinds: a score, two classes or several. Each says how it is learnt and scored.
encoding
    Confounds as regression columns, splines and bins.
splits
    `make_plan`: who trains and who is tested, in each design.
permutations
    Permutations of the target that keep its association with the confounds.
features
    `Features`: subjects by features, in memory or streamed.
missing
    Who and what lacks too many features, and the filling in of the rest.
spaces, layouts
    What the features are (columns, voxels, vertices, edges), and the grids and meshes that they lie on.
lookalikes
    Rows that are too alike to be unrelated people.
"""
