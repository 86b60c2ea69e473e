"""What an importer makes of one file."""

from dataclasses import dataclass, field

import numpy as np


@dataclass
class Measured:
    features: list[str]
    values: np.ndarray
    """One row for a sample table; one per reading for a counter table."""
    time: np.ndarray | None = None
    hashes: list[str] = field(default_factory=list)
    """The sample's, if the file gives them. SHA-256 comes first."""
    notes: list[str] = field(default_factory=list)
    """What was left out or assumed, for the user to see."""

    @classmethod
    def row(cls, values: dict[str, float] | dict[str, int]) -> "Measured":
        return cls(list(values), np.array([list(values.values())], dtype=float))
