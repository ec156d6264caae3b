"""Rows whose features are too alike to be those of unrelated people: duplicates, rescans and twins.

Around any row of a cohort of unrelated people, the distances d(1) < d(2) < ... to its neighbours thin out
smoothly: the gaps ``j * log(d(j + 1) / d(j))`` are nearly independent and exponential, with a mean that
depends on how many dimensions the features fill there (Hill 1975; Levina and Bickel 2004). A person with
j other scans has one gap far longer than the later ones. Each row is thus judged against its own
neighbourhood, so neither the features' units nor their number matter, and nor does the share of the cohort
that has a twin.
"""

import numpy as np
from scipy.linalg import orth
from scipy.stats import false_discovery_control, zscore
from sklearn.utils.extmath import randomized_svd

from nipype_confound.data.cohort import Array
from nipype_confound.data.missing import with_medians

_FEWEST_ROWS, _FEWEST_COLUMNS = 12, 3
_NEIGHBOURS = 40
_LARGEST_GROUP = 12
_MOST_FLATTENED = 100
_LEAST_RATIO = 1.1
"""Of the distances on the two sides of a gap. Among very many features, any gap would count."""
_STEPS = 3
"""By how many single values two rows of coarse features may be closer than the rest through chance."""
_DISCOVERY_RATE = 0.2
"""Generous, since a missed pair leaks and a false one costs next to nothing."""
_ALARM_RATE, _MANY_ROWS = 0.001, 20
"""Nobody is linked unless one pair is this sure, or this many rows are discovered."""
_MOST_COLUMNS, _FEWEST_DIMENSIONS = 8192, 100
_MOST_VALUES, _MOST_PRODUCTS, _BATCH_VALUES = 25_000_000, 250_000_000_000, 4_000_000


def compared_columns(n_rows: int, n_columns: int) -> Array:
    """Choose the columns that `find_lookalikes` compares: all of them, or a fixed sample of very many.

    Parameters
    ----------
    n_rows, n_columns : int
        The shape of the features.

    Returns
    -------
    ndarray of int
        Positions, in ascending order.
    """
    size = min(n_columns, _MOST_COLUMNS, max(_FEWEST_DIMENSIONS, _MOST_VALUES // n_rows))
    return np.sort(np.random.default_rng(0).choice(n_columns, size, replace=False))


def find_lookalikes(features: Array, levels: Array | None = None) -> Array:
    """Find the pairs of rows that are far more alike than either is to any other row.

    Parameters
    ----------
    features : ndarray of shape (rows, columns)
        In any units. Constant columns are passed over, and a missing value counts as the median. It takes
        12 rows and 3 columns to find anything.
    levels : ndarray of shape (rows, k), optional
        Indicators of categories, such as sites, whose members are expected to be alike.

    Returns
    -------
    ndarray of int, of shape (pairs, 2)
        Positions of rows, the lower first. Three scans of one person give up to three pairs.

    References
    ----------
    Hill (1975). A simple general approach to inference about the tail of a distribution.
    Annals of Statistics 3, 1163-1174.

    Levina and Bickel (2004). Maximum likelihood estimation of intrinsic dimension. NIPS 17.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> features = rng.normal(size=(100, 50))
    >>> features[70] = features[3] + rng.normal(scale=0.3, size=50)
    >>> find_lookalikes(features).tolist()
    [[3, 70]]
    """
    none = np.empty((0, 2), int)
    if len(features) < _FEWEST_ROWS:
        return none
    scores, floor, step = _standard_scores(features)
    if scores.shape[1] < _FEWEST_COLUMNS:
        return none
    neighbours, distances = _nearest(_directions(scores, levels))
    p_values = _gap_p_values(distances + floor[:, None], _STEPS * step)
    return _pairs(neighbours, p_values)


def _standard_scores(features: Array) -> tuple[Array, Array, Array]:
    """Z-scores with their tails drawn in, and two distances for each row that are near 0 unless values tie.

    Rows of coarse features, such as lesion masks, are often much alike by chance. The first distance is
    added to all of such a row's. The second is what a change in one of its values amounts to.
    """
    n_rows, columns = len(features), compared_columns(*features.shape)
    parts, (total, coarse, lumped) = [], np.zeros((3, n_rows))
    for batch in np.array_split(columns, 1 + n_rows * len(columns) // (_BATCH_VALUES // 4)):
        values = with_medians(features[:, batch]).T
        varies = np.isfinite(values).all(axis=1) & (values != values[:, :1]).any(axis=1)
        values = np.ascontiguousarray(values[varies], float)
        scores, places = np.arcsinh(zscore(values, axis=1) / 2), np.arange(n_rows)
        ordered = np.sort(scores, axis=1)
        is_new = np.diff(ordered, axis=1, prepend=-np.inf) > 0
        n_before = places - np.maximum.accumulate(places * is_new, axis=1)
        # The sum of the tied values' shares cubed. A few ties may be the copies sought.
        coarseness = 3 * np.vecdot(n_before, n_before + 1) / (n_rows * (n_rows**2 - 1))
        coarseness = np.maximum(coarseness - (3 / n_rows) ** 2, 0)
        squares = np.square(scores - ordered[:, [(n_rows - 1) // 2, n_rows // 2]].mean(axis=1, keepdims=True))
        total += squares.sum(axis=0)
        coarse += coarseness @ squares
        lumped += np.sqrt(coarseness) @ np.square(squares)
        parts.append((scores - scores.mean(axis=1, keepdims=True)).astype(np.float32))
    total += 1e-9
    return np.concatenate(parts).T, 1e-6 + coarse / total, (lumped + 1e-9) / total**2


def _directions(scores: Array, levels: Array | None) -> Array:
    """Unit vectors, in which no component, such as head size or age, outweighs the many lesser ones."""
    n_rows, n_columns = scores.shape
    if levels is not None and levels.size:
        basis = orth(levels - levels.mean(axis=0)).astype(np.float32)
        # Nothing would be left of a site's only subject, and all such subjects would look the same.
        has_peers = np.square(basis).sum(axis=1, keepdims=True) + 1 / n_rows < 0.99
        scores -= (basis * has_peers) @ (basis.T @ scores)
    n_kept = max(_FEWEST_DIMENSIONS, _MOST_PRODUCTS // n_rows**2)
    n_flattened = max(1, min(2 + n_rows // 25, n_columns // 2, _MOST_FLATTENED))
    is_cut = n_kept < n_columns
    left, sizes, right = randomized_svd(scores, n_kept if is_cut else n_flattened, n_iter=2, random_state=0)
    flat = np.minimum(sizes, sizes[n_flattened - 1])
    scores = left * flat if is_cut else scores - (left * (sizes - flat)) @ right
    # One more coordinate keeps rows apart that differ only in length, which matters among few features.
    scores = np.column_stack([scores, np.full(n_rows, scores.std() + 1e-9, np.float32)])
    return scores / np.linalg.norm(scores, axis=1, keepdims=True)


def _nearest(directions: Array) -> tuple[Array, Array]:
    """(rows, neighbours): each row's nearest rows and its cosine distances from them, nearest first."""
    n_rows = len(directions)
    n_near = min(_NEIGHBOURS, (n_rows - 1) * 2 // 3)
    neighbours, distances = np.empty((n_rows, n_near), int), np.empty((n_rows, n_near))
    for rows in np.array_split(np.arange(n_rows), 1 + n_rows**2 // (4 * _BATCH_VALUES)):
        for row, cosines in zip(rows, directions[rows] @ directions.T, strict=True):
            cosines[row] = -np.inf
            # The first few thousand give a bound that spares sorting the rest.
            near = np.flatnonzero(cosines >= np.partition(cosines[:4096], -n_near)[-n_near])
            neighbours[row] = near[np.argsort(-cosines[near])[:n_near]]
            distances[row] = np.maximum(1 - cosines[neighbours[row]], 0)
    return neighbours, distances


def _gap_p_values(distances: Array, slack: Array) -> Array:
    """(rows, j): the chance of so long a gap after a row's j nearest, given the gaps further out.

    A row's `slack` is taken off the gap that is tested.
    """
    n_gaps = distances.shape[1] - 1
    n_tried = min(_LARGEST_GROUP - 1, n_gaps // 3)
    gaps = np.diff(np.log(distances), axis=1) * np.arange(1, n_gaps + 1)
    n_later = n_gaps - np.arange(1, n_tried + 1)
    later = (gaps.sum(axis=1, keepdims=True) - gaps.cumsum(axis=1))[:, :n_tried] / n_later
    usual = np.maximum(later, np.median(later, axis=0)) + 1e-9
    ratios = np.maximum((distances[:, 1 : n_tried + 1] - slack[:, None]) / distances[:, :n_tried], 1)
    return np.where(ratios > _LEAST_RATIO, ratios ** (-np.arange(1, n_tried + 1) / usual), 1)


def _pairs(neighbours: Array, p_values: Array) -> Array:
    """Link the rows that have each other before their gaps."""
    n_rows, n_tried = p_values.shape
    sizes = np.arange(1, n_tried + 1)
    weighted = p_values * sizes * (sizes + 1)  # shares the error rate among the gaps, with most for pairs
    # A neighbour is as surely a lookalike as the longest gap behind it says.
    behind = np.minimum.accumulate(np.minimum(weighted, 1)[:, ::-1], axis=1)[:, ::-1]
    rows, near = np.arange(n_rows)[:, None], neighbours[:, :n_tried]
    returned = np.where(near[near] == rows[..., None], behind[near], 1).min(axis=2)
    mutual = np.maximum(behind, returned)
    best = mutual.min(axis=1)
    adjusted = false_discovery_control(best)
    is_found = adjusted <= _DISCOVERY_RATE
    if adjusted.min() > _ALARM_RATE and is_found.sum() < min(_MANY_ROWS, 0.8 * n_rows):
        return np.empty((0, 2), int)
    first, place = np.nonzero((mutual <= best[is_found].max()) & (rows < near))
    return np.column_stack([first, near[first, place]])
