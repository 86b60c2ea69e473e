"""Spearman between 5,022 columns and Kendall against the label, beside pandas and SciPy. Takes minutes.

OPENBLAS_NUM_THREADS=1 python benchmarks/correlations.py
"""

import time

import numpy as np
import pandas as pd
from sample_tables import DATA
from scipy.stats import kendalltau

from detectors.apicalls.selection import kendall, unredundant
from detectors.table_files import read_table

SPEARMAN, KENDALL = 0.85, 0.1


def ours(values: np.ndarray, positive: np.ndarray) -> tuple[list[int], list[int]]:
    kept = unredundant(values, SPEARMAN)
    return kept.tolist(), kept[np.abs(kendall(values[:, kept], positive)) >= KENDALL].tolist()


def reference(values: np.ndarray, positive: np.ndarray) -> tuple[list[int], list[int]]:
    alike = pd.DataFrame(values).corr("spearman").abs().to_numpy() > SPEARMAN
    kept: list[int] = []
    for column in np.flatnonzero(alike.diagonal()).tolist():
        if not alike[column, kept].any():
            kept.append(column)
    return kept, [column for column in kept if abs(kendalltau(values[:, column], positive)[0]) >= KENDALL]


def main() -> None:
    table = read_table(DATA / "ransomtrack-api-counts.csv.gz")
    results = []
    for name, select in (("trapline", ours), ("pandas and SciPy", reference)):
        start = time.process_time()
        chosen = select(table.values, table.is_ransomware)
        results.append((time.process_time() - start, chosen))
        print(
            f"{name}: {results[-1][0]:.2f} s of CPU, {len(chosen[0])} then {len(chosen[1])} columns",
            flush=True,
        )
    (fast, chosen), (slow, expected) = results
    print(f"{slow / fast:.0f} times faster; the same columns: {chosen == expected}")


if __name__ == "__main__":
    main()
