"""Behavioural images. Each kind turns windows (..., readings, events) into (..., rows, columns)."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from detectors.deepware.windows import Windows

RATIO_REACH = 4
"""An event is divided by those up to this many rows below it, so that images grow linearly with events."""
RANKS = 7


@dataclass(frozen=True)
class PaperImage:
    """A row of min-max scaled readings for each event, with a blank row above it."""

    order: np.ndarray
    low: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, windows: Windows, order: np.ndarray) -> Self:
        readings = windows.values[np.unique(windows.rows)]
        spread = np.ptp(readings, axis=0)
        return cls(order, readings.min(axis=0), np.where(spread > 0, spread, np.inf))

    def scale(self, windows: np.ndarray) -> np.ndarray:
        return ((windows - self.low) / self.spread).clip(0, 1)

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        *batch, length, events = windows.shape
        image = np.zeros((*batch, 2 * events, length), np.float32)
        image[..., 1::2, :] = self.scale(windows).mT[..., self.order, :]
        return image


@dataclass(frozen=True)
class TunedImage:
    """A row for the logarithm of each event and of each ratio of two; a column for each statistic of it."""

    order: np.ndarray
    mixing: np.ndarray
    statistics: np.ndarray

    @classmethod
    def fit(cls, windows: Windows, order: np.ndarray) -> Self:
        return cls(order, _mixing(order), _statistics(windows.rows.shape[1]))

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        rows = self.mixing @ np.log1p(windows, dtype=float).mT
        moves = np.abs(rows[..., 1:] - rows[..., :-1])
        return (np.concatenate([rows, np.sort(rows), moves], axis=-1) @ self.statistics).astype(np.float32)


Image = PaperImage | TunedImage
IMAGES: dict[str, type[Image]] = {"paper": PaperImage, "tuned": TunedImage}


def _mixing(order: np.ndarray) -> np.ndarray:
    events = np.eye(len(order))[order]
    return np.vstack([events, *(events[:-apart] - events[apart:] for apart in range(1, RATIO_REACH + 1))])


def _statistics(length: int) -> np.ndarray:
    """Weights over a row's readings, the same sorted, and its moves: one product gives every statistic."""
    readings, ranked, moves = np.split(np.eye(3 * length - 1), [length, 2 * length])
    third, slope = max(1, length // 3), np.linspace(-1, 1, length) / length
    ranks = ranked[np.unique(np.linspace(0, length - 1, RANKS).round().astype(int))]
    means = [part.mean(axis=0) for part in (readings, readings[:third], readings[-third:], moves)]
    trend, spread = slope @ readings, slope @ ranked
    return np.vstack([ranks, *means, trend, spread]).T
