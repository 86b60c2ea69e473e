"""Fitted decision trees as flat arrays."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Trees:
    """All nodes of all trees. A row goes left when its feature is at most the threshold."""

    roots: np.ndarray
    feature: np.ndarray
    """-1 at a leaf."""
    threshold: np.ndarray
    left: np.ndarray
    right: np.ndarray
    value: np.ndarray

    def __post_init__(self) -> None:
        inner = np.flatnonzero(self.feature >= 0)
        if (self.left[inner] <= inner).any() or (self.right[inner] <= inner).any():
            raise ValueError("a tree has a loop")

    @classmethod
    def from_sklearn(cls, estimators: Iterable[Any]) -> "Trees":
        parts, size = [], 0
        for tree in (estimator.tree_ for estimator in estimators):
            left, right = tree.children_left + size, tree.children_right + size
            parts.append(([size], tree.feature.clip(-1), tree.threshold, left, right, tree.value[:, 0, -1]))
            size += tree.node_count
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def from_lightgbm(cls, booster: Any) -> "Trees":
        nodes: list[list[Any]] = []

        def add(node: dict[str, Any]) -> int:
            index = len(nodes)
            if "leaf_value" in node:
                nodes.append([-1, 0.0, -1, -1, node["leaf_value"]])
            else:
                nodes.append([node["split_feature"], node["threshold"], -1, -1, node["internal_value"]])
                nodes[index][2:4] = add(node["left_child"]), add(node["right_child"])
            return index

        roots = [add(tree["tree_structure"]) for tree in booster.dump_model()["tree_info"]]
        return cls(np.array(roots), *map(np.array, zip(*nodes, strict=True)))

    def steps(self, X: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Walk every row down every tree, a level at a time: rows, parents and children. NaN ends a walk."""
        rows, nodes = np.arange(len(X)).repeat(len(self.roots)), np.tile(self.roots, len(X))
        while len(rows):
            values = X[rows, self.feature[nodes]]
            going = (self.feature[nodes] >= 0) & ~np.isnan(values)
            rows, parents = rows[going], nodes[going]
            nodes = np.where(
                values[going] <= self.threshold[parents], self.left[parents], self.right[parents]
            )
            yield rows, parents, nodes

    @property
    def base(self) -> float:
        """The sum over the trees before anything is known of a row."""
        return float(self.value[self.roots].sum())

    def total(self, X: np.ndarray) -> np.ndarray:
        total = np.full(len(X), self.base)
        for rows, parents, children in self.steps(X):
            total += np.bincount(rows, self.value[children] - self.value[parents], len(X))
        return total

    def effects(self, X: np.ndarray) -> np.ndarray:
        """`total` less `base`, with each step credited to the feature that it tested."""
        effects = np.zeros(X.shape)
        for rows, parents, children in self.steps(X):
            np.add.at(effects, (rows, self.feature[parents]), self.value[children] - self.value[parents])
        return effects
