"""The paper recipe once it is fitted: quantile scaling of a few calls, and a perceptron over them."""

from dataclasses import dataclass

import numpy as np

from detectors.learners.effects import in_probability, integrated_gradients, sigmoid


@dataclass(frozen=True)
class Quantiles:
    """Maps some columns onto 0 to 1, evenly. A count that was not observed takes the training median."""

    columns: np.ndarray
    counts: list[np.ndarray]
    levels: list[np.ndarray]
    medians: np.ndarray

    @classmethod
    def fit(cls, values: np.ndarray, columns: np.ndarray) -> "Quantiles":
        filled, medians = fill_with_medians(values[:, columns])
        counts, levels = [], []
        for column in filled.T:
            distinct, repeats = np.unique(column, return_counts=True)
            level = (repeats.cumsum() - (repeats + 1) / 2) / (len(column) - 1)
            level[[-1, 0]] = 1, 0
            counts.append(distinct)
            levels.append(level)
        return cls(columns, counts, levels, medians)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        chosen = values[:, self.columns]
        filled = np.where(np.isnan(chosen), self.medians, chosen)
        scaled = map(np.interp, filled.T, self.counts, self.levels)
        return np.column_stack(list(scaled)).astype(np.float32)


def fill_with_medians(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    missing = np.isnan(values)
    medians = np.nanmedian(np.where(missing.all(axis=0), 0, values), axis=0)
    return np.where(missing, medians, values), medians


@dataclass(frozen=True)
class Network:
    """Layers of tanh units, and one output in log-odds."""

    weights: list[np.ndarray]
    biases: list[np.ndarray]
    mean_input: np.ndarray

    def probability(self, X: np.ndarray) -> np.ndarray:
        return sigmoid(self._forward(X)[1].astype(float))

    def effects(self, X: np.ndarray) -> np.ndarray:
        base = self._forward(self.mean_input[None])[1][0]
        return in_probability(integrated_gradients(self._gradient, X, self.mean_input).astype(float), base)

    def _forward(self, X: np.ndarray) -> tuple[list[np.ndarray], np.ndarray]:
        hidden = []
        for weights, biases in zip(self.weights[:-1], self.biases[:-1], strict=True):
            X = np.tanh(X @ weights + biases)
            hidden.append(X)
        return hidden, (X @ self.weights[-1] + self.biases[-1])[:, 0]

    def _gradient(self, X: np.ndarray) -> np.ndarray:
        gradient = self.weights[-1].T
        for layer, weights in zip(reversed(self._forward(X)[0]), reversed(self.weights[:-1]), strict=True):
            gradient = (gradient * (1 - layer**2)) @ weights.T
        return gradient
