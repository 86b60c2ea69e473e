"""Ridge regression on Tanimoto similarity: what two samples share, over what either of them has."""

from dataclasses import dataclass

import numpy as np

RIDGE = 0.1
MOST_ROWS = 6000
"""The fit is cubic in the rows, and its matrix at this size takes 290 MB."""


@dataclass(frozen=True)
class Kernel:
    rows: np.ndarray
    weights: np.ndarray
    """Rows by outputs."""

    @classmethod
    def fit(cls, X: np.ndarray, targets: np.ndarray, seed: int) -> "Kernel":
        from scipy.linalg import solve

        if len(X) > MOST_ROWS:
            # Rare classes keep their rows, and common ones give up the rest.
            classes = np.unique(targets.round(), axis=0, return_inverse=True)[1]
            chance = 1 / np.bincount(classes)[classes]
            kept = np.random.default_rng(seed).choice(
                len(X), MOST_ROWS, replace=False, p=chance / chance.sum()
            )
            X, targets = X[kept], targets[kept]
        rows = X.astype(np.float32)
        similarity, union = _overlap(rows, rows)
        similarity /= union
        similarity[np.diag_indices(len(rows))] += RIDGE
        return cls(rows, solve(similarity, targets, assume_a="pos", overwrite_a=True))

    def predict(self, X: np.ndarray) -> np.ndarray:
        shared, union = _overlap(X, self.rows)
        return shared / union @ self.weights

    def gradient(self, X: np.ndarray) -> np.ndarray:
        """Of the first output."""
        shared, union = _overlap(X, self.rows)
        pull = self.weights[:, 0] / union
        push = pull * shared / union
        return (pull + push) @ self.rows - 2 * X * push.sum(axis=1, keepdims=True)


def _overlap(X: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    X, rows = X.astype(float), rows.astype(float)
    shared = X @ rows.T
    union = (X**2).sum(axis=1)[:, None] + (rows**2).sum(axis=1) - shared
    # The extra 1 makes two empty rows alike, and keeps the ratio defined.
    return shared + 1, union + 1
