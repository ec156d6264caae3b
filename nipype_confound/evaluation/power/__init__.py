"""The confounding power and the bias-aware cost of Ferrari et al. (2019).

cells
    Which levels of a confound are compared, and balanced draws from them.
measure
    `confounding_power`: the experiment, and its tables.
cost_sweep
    The bias-aware network over a range of cost factors.
"""
