"""Strategies for dealing with confounds: their parts, their fits across splits, and the model that is saved.

- `strategies` joins the parts: `transforms`, `weights`, `learners` (with `gp/`, `network` and
  `user_estimator`) and `corrections`. `intervals` gives each person theirs.
- `cross_predict` fits a strategy to every split. `study` makes the kernels in a first pass over the features,
  `fitting` fits one split among its subjects, and `mapping` returns to the features in a second pass.
  Both passes take them in `slabs`.
- `model` has the `FittedModel`, `disclosure` limits what it holds, and `new_sites` and `adaptation` use it.
"""
