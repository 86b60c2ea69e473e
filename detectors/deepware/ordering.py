"""The order of events in an image: those whose traces look alike become neighbours."""

import numpy as np

STRETCHES, STRETCH = 10, 100
"""Warping is quadratic, so it sees this many stretches of this many readings, from all over the table."""


def order_events(values: np.ndarray) -> np.ndarray:
    """Positions of the columns of `values` (readings by events), top row first."""
    values = values[np.isfinite(values).all(axis=1)]
    if len(values) > STRETCHES * STRETCH:
        starts = np.linspace(0, len(values) - STRETCH, STRETCHES).astype(int)
        values = values[(starts[:, None] + np.arange(STRETCH)).ravel()]
    spread = np.ptp(values, axis=0)
    series = ((values - values.min(axis=0)) / np.where(spread > 0, spread, 1)).T
    first, second = np.triu_indices(len(series), 1)
    distances = np.zeros((len(series), len(series)))
    distances[first, second] = distances[second, first] = warping_distances(series[first], series[second])
    return chain(distances)


def warping_distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The dynamic time warping distance between each row of `first` and the same row of `second`."""
    best = np.full((len(second), second.shape[1] + 1), np.inf)
    best[:, 0] = 0
    for points in first.T:
        cost = np.abs(second - points[:, None])
        walked = cost.cumsum(axis=1)
        # Entering this line at k and walking along it to j costs entry[k] + walked[j] - walked[k].
        entry = np.minimum(best[:, 1:], best[:, :-1]) + cost
        best[:, 1:] = walked + np.minimum.accumulate(entry - walked, axis=1)
        best[:, 0] = np.inf
    return best[:, -1]


def chain(distances: np.ndarray) -> np.ndarray:
    """The closest pair, then always the nearest to the last. Of the pair's two ways round, the shorter."""
    count = len(distances)
    closest = np.unravel_index((distances + np.diag([np.inf] * count)).argmin(), distances.shape)
    chains = [[int(start)] for start in closest]
    for order in chains:
        while len(order) < count:
            rest = [event for event in range(count) if event not in order]
            order.append(rest[distances[order[-1], rest].argmin()])
    return np.array(min(chains, key=lambda order: distances[order[:-1], order[1:]].sum()))
