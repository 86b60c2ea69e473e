"""From many files, one sample each, to one table."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from detectors.delimited import column_key
from detectors.errors import DataError
from detectors.importers.labels import Declared, Labels
from detectors.importers.measured import Measured
from detectors.table import Table
from detectors.tables import DESCRIPTIVE


class Imported(NamedTuple):
    path: Path
    measured: Measured
    declared: Declared


def find_files(paths: Iterable[Path], reports: bool, ignored: Collection[Path] = ()) -> list[Path]:
    """Each named file, and those in each named folder, once. `reports` narrows a folder to JSON reports."""
    found: dict[Path, Path] = {}
    skipped = {path.resolve() for path in ignored}
    for path in paths:
        files = [path]
        if path.is_dir():
            files = sorted(
                file for file in path.rglob("[!.]*") if file.is_file() and file.resolve() not in skipped
            )
            if reports:
                files = _reports(files)
            if not files:
                raise DataError(f"{path}: holds no {'JSON reports' if reports else 'files'}.")
        for file in files:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _reports(files: list[Path]) -> list[Path]:
    """In a sandbox's own storage, an analysis has other JSON files beside its `reports` folder."""
    files = [file for file in files if ".json" in map(str.lower, file.suffixes)]
    analyses = {
        file.parent.parent for file in files if (file.parent.name, _stem(file)) == ("reports", "report")
    }
    return [file for file in files if file.parent.name == "reports" or analyses.isdisjoint(file.parents)]


def _stem(path: Path) -> str:
    return Path(path.name.removesuffix(".gz")).stem


def _names(path: Path, measured: Measured) -> Iterator[str]:
    """What a labels file may call a sample: a hash, or any tail of its path, with or without the ending."""
    yield from measured.hashes
    for start in range(len(parts := path.resolve().parts)):
        yield str(Path(*parts[start:]))
        yield str(Path(*parts[start:-1], _stem(path)))
    yield from (str(path), path.name, _stem(path))


def read_files(
    files: Iterable[Path], read: Callable[[Path], Measured], labels: Labels
) -> tuple[list[Imported], dict[Path, str]]:
    """The samples, and a message for each file that gave none."""
    imported, failed = [], {}
    for path in files:
        try:
            measured = read(path)
            imported.append(Imported(path, measured, labels.of(_names(path, measured), path)))
        except DataError as error:
            failed[path] = str(error)
    return imported, failed


def _sample_names(imported: list[Imported]) -> list[str]:
    stems = Counter(_stem(item.path) for item in imported)
    names = [
        next(iter(item.measured.hashes), _stem(item.path) if stems[_stem(item.path)] == 1 else str(item.path))
        for item in imported
    ]
    first: dict[str, Imported] = {}
    for name, item in zip(names, imported, strict=True):
        if (other := first.setdefault(name, item)).declared.label != item.declared.label:
            raise DataError(
                f"{item.path}: is the same sample as {other.path}, with another label. Give it one."
            )
    return names


def _features(imported: list[Imported], in_order: bool) -> list[str]:
    first = imported[0]
    if not in_order:
        return sorted({name for item in imported for name in item.measured.features})
    for item in imported:
        if set(item.measured.features) != set(first.measured.features):
            raise DataError(
                f"{item.path}: has the events {', '.join(item.measured.features)}, but {first.path} has "
                f"{', '.join(first.measured.features)}. Import them apart, or name them alike with --events."
            )
    return first.measured.features


def assemble(imported: list[Imported], counts: bool) -> Table:
    """With `counts`, an API that a file doesn't mention is zero. Otherwise columns must agree."""
    features = _features(imported, in_order=not counts)
    column = {name: index for index, name in enumerate(features)}
    lengths = [len(item.measured.values) for item in imported]
    values = np.zeros((sum(lengths), len(features)))
    for item, rows in zip(imported, np.split(values, np.cumsum(lengths)[:-1]), strict=True):
        rows[:, [column[name] for name in item.measured.features]] = item.measured.values
    described = (_sample_names(imported), *zip(*(item.declared for item in imported), strict=True))
    samples, labels, families, days, split = (
        np.repeat(np.array(c, dtype=object), lengths) for c in described
    )
    times = [item.measured.time for item in imported if item.measured.time is not None]
    # A function called `split` must not pass for the table's own column.
    names = [f"{name}()" if column_key(name) in (*DESCRIPTIVE, "") else name for name in features]
    time = np.concatenate(times) if times else None
    return Table.of(
        names,
        values,
        samples=samples,
        labels=labels,
        families=families,
        first_seen=days,
        split=split,
        time=time,
    )
