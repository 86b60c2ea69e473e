"""One calibrated probability from several detectors' scores: a logistic regression over their log-odds."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

SUREST = 0.995
"""No score counts for more, so that one detector can't silence the others."""
PULL = 1.0
"""Toward the plain mean of the log-odds, which decides where there are few samples."""


@dataclass(frozen=True)
class Fusion:
    weights: np.ndarray
    bias: float

    @classmethod
    def fit(cls, scores: np.ndarray, positive: np.ndarray) -> "Fusion":
        """`scores` is samples by detectors, from samples that no detector learned from."""
        X = np.column_stack([_log_odds(scores), np.ones(len(scores))])
        # Platt's targets: a handful of samples, all told apart, don't justify certainty.
        positives, negatives = positive.sum(), (~positive).sum()
        target = np.where(positive, (positives + 1) / (positives + 2), 1 / (negatives + 2))
        detectors = scores.shape[1]
        plain = np.append(np.full(detectors, 1 / detectors), 0)

        def loss(w: np.ndarray) -> tuple[float, np.ndarray]:
            z, off = X @ w, w - plain
            value = (np.logaddexp(0, z) - target * z).sum() + PULL * off @ off / 2
            return value, X.T @ (expit(z) - target) + PULL * off

        # A higher score never lowers the result.
        found = minimize(loss, plain, jac=True, bounds=[(0, None)] * detectors + [(None, None)]).x
        return cls(found[:-1], float(found[-1]))

    def effects(self, scores: np.ndarray) -> np.ndarray:
        """Each detector's part in the log-odds."""
        return self.weights * _log_odds(scores)

    def probability(self, scores: np.ndarray) -> np.ndarray:
        return np.asarray(expit(self.effects(scores).sum(axis=-1) + self.bias))


def _log_odds(scores: np.ndarray) -> np.ndarray:
    return np.asarray(logit(np.clip(scores, 1 - SUREST, SUREST)))
