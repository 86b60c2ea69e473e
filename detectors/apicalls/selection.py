"""The paper's filters: Spearman between calls, Kendall against the label, permutation importance, FICFR."""

from collections.abc import Callable

import numpy as np
from scipy.stats import rankdata

BLOCK = 256
SHUFFLES = 5


def unredundant(values: np.ndarray, threshold: float) -> np.ndarray:
    """Varying columns, left to right, whose Spearman correlation with none kept so far passes `threshold`.

    Spearman's coefficient is the dot product of centred unit ranks, so a block of columns is one product.
    """
    varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
    kept: list[int] = []
    basis = np.empty((0, len(values)))
    for start in range(0, len(varying), BLOCK):
        columns = varying[start : start + BLOCK]
        ranks = rankdata(np.ascontiguousarray(values[:, columns].T), axis=1) - (len(values) + 1) / 2
        ranks /= np.linalg.norm(ranks, axis=1, keepdims=True)
        free = (np.abs(ranks @ basis.T) <= threshold).all(axis=1)
        alike = np.abs(ranks @ ranks.T) > threshold
        for index in range(len(columns)):
            if free[index]:
                free[index + 1 :] &= ~alike[index, index + 1 :]
        kept += columns[free].tolist()
        basis = np.concatenate([basis, ranks[free]])
    return np.array(kept, dtype=int)


def kendall(values: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Each varying column's tau-b against a two-valued label, which needs only rank sums and ties."""
    count, positives = len(values), int(positive.sum())
    columns = np.ascontiguousarray(values.T)
    lowest, highest = rankdata(columns, "min", axis=1), rankdata(columns, "max", axis=1)
    concordant_less_discordant = (lowest + highest - count - 1)[:, positive].sum(axis=1)
    untied_pairs = (count * (count - 1) - (highest - lowest).sum(axis=1)) / 2
    return concordant_less_discordant / np.sqrt(untied_pairs * positives * (count - positives))


def ficfr(scaled: np.ndarray, called: np.ndarray, positive: np.ndarray) -> np.ndarray:
    """Ff, ransomware's share of the mean scaled frequency, times Fc, its lead in the share of callers."""
    ours, theirs = scaled[positive].mean(axis=0), scaled[~positive].mean(axis=0)
    return ours / (ours + theirs) * (called[positive].mean(axis=0) - called[~positive].mean(axis=0))


def permutation_importance(
    decide: Callable[[np.ndarray], np.ndarray], X: np.ndarray, positive: np.ndarray, seed: int
) -> np.ndarray:
    """The accuracy that is lost when each column in turn is shuffled."""
    random = np.random.default_rng(seed)
    whole = (decide(X) == positive).sum()
    lost = np.zeros(X.shape[1])
    for column in range(X.shape[1]):
        shuffled = X.copy()
        for _ in range(SHUFFLES):
            shuffled[:, column] = random.permutation(X[:, column])
            lost[column] += whole - (decide(shuffled) == positive).sum()
    return lost / SHUFFLES / len(X)
