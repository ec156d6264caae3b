"""How many labellings of a training set are fitted at once."""

from nipype_confound.methods.numerics.regression import batches


def labelling_batches(
    n_labellings: int, n_outputs: int, n_train: int, n_columns: int, own_rank: int
) -> list[slice]:
    """`n_columns` counts the confounds' columns. `own_rank` is the kernel's, if each labelling decomposes it.

    Labellings that share a decomposition gain from large products. Those with their own do not, and are
    quicker in batches whose memory is used again than in ones that the system must supply afresh.
    """
    if own_rank:
        return batches(n_labellings, n_outputs * n_train * (4 + n_columns + own_rank), 2**20)
    return batches(n_labellings, n_outputs * (8 * n_train + 8 * n_columns**2), 2**24)
