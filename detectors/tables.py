"""Sample tables and counter tables as files: CSV, gzipped CSV, Parquet and the API-call paper's layout."""

import logging
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from detectors.delimited import Sheet, column_key, read_sheet, replacing, write_csv
from detectors.errors import DataError
from detectors.spellings import BLANKS
from detectors.table import LABELS, RANSOMWARE, Table

__all__ = ["Table", "read_table", "write_paper_layout", "write_table"]

log = logging.getLogger(__name__)

DESCRIPTIVE = ("sample", "label", "family", "first_seen", "split")
LABEL_WORDS = {label: label for label in LABELS} | {"benignware": "benign", "goodware": "benign"}
SPLIT_WORDS = {"train": "train", "training": "train", "test": "test", "testing": "test"}


def read_table(
    path: Path, *, kind: str | None = None, labelled: bool = True, labels: Path | None = None
) -> Table:
    """Read either shape. Unless `kind` says which, a `time` column with repeated samples means counters.

    `labels` is the second file of the API-call paper's layout: one label per row, under `y`.
    """
    sheet = _read_parquet(path) if _is_parquet(path) else read_sheet(path, DESCRIPTIVE, whole_rows=True)
    if not len(sheet):
        raise DataError(f"{path}: has a header but no rows.")
    label_column = _read_labels(sheet, labels, labelled)
    samples = _read_samples(sheet)
    kind = _kind(sheet, samples, kind)
    reserved = DESCRIPTIVE + (("time",) if kind == "counter" else ())
    positions = _feature_positions(sheet, reserved)
    numbers = sheet.numbers([*positions, "time"] if kind == "counter" else positions)
    if np.isinf(numbers).any():
        row = int(np.argwhere(np.isinf(numbers))[0, 0])
        raise DataError(f"{sheet.where(row)}: holds an infinite value. Correct it, or leave the cell empty.")
    families = ["" if name in BLANKS else name for name in map(str.casefold, sheet.texts("family"))]
    split = read_words(sheet, "split", SPLIT_WORDS, required=False) if labelled else [""] * len(sheet)
    _check_agreement(sheet, samples, "label", label_column)
    if kind == "counter":
        _check_agreement(sheet, samples, "family", families)
        _check_agreement(sheet, samples, "split", split)
        _check_times(sheet, samples, numbers[:, -1])
    return Table.of(
        [sheet.header[position] for position in positions],
        np.ascontiguousarray(numbers[:, : len(positions)]),
        samples=samples,
        labels=label_column,
        families=families,
        first_seen=sheet.dates("first_seen") if labelled else None,
        split=split,
        time=numbers[:, -1] if kind == "counter" else None,
        source=str(path),
    )


def write_table(table: Table, path: Path) -> None:
    """Write Parquet if the name ends in `.parquet`, else CSV. Empty optional columns are left out."""
    described = (table.samples, table.labels, table.families, table.first_seen.astype(object), table.split)
    repeats = 1 if table.bounds is None else np.diff(table.bounds)
    columns: list[tuple[str, Any]] = [
        (name, np.repeat(cells, repeats))
        for name, cells in zip(DESCRIPTIVE, described, strict=True)
        if name in ("sample", "label") or any(cells)
    ]
    if table.time is not None:
        columns.append(("time", table.time))
    columns += zip(table.features, table.values.T, strict=True)
    header = [name for name, _ in columns]
    if path.suffix.lower() != ".parquet":
        write_csv(path, header, zip(*(cells.tolist() for _, cells in columns), strict=True))
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    with replacing(path) as scratch:
        pq.write_table(pa.table([pa.array(cells, from_pandas=True) for _, cells in columns], header), scratch)


def write_paper_layout(table: Table, counts: Path, labels: Path) -> None:
    """The API-call paper's two files. They have no word for other malware, which is written `Malware`."""
    write_csv(counts, table.features, table.values.tolist(), separator=";")
    words = ("Benignware" if label == "benign" else label.capitalize() for label in table.labels)
    write_csv(labels, ["y"], ([word] for word in words))


def _is_parquet(path: Path) -> bool:
    try:
        if path.is_dir():  # of parts, as in a built dataset
            return any(path.glob("*.parquet"))
        with path.open("rb") as file:
            return path.is_file() and file.read(4) == b"PAR1"
    except OSError:
        return False  # The text reader gives the cause.


def _read_parquet(path: Path) -> Sheet:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def cells(column: Any) -> Any:
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return column.to_numpy()
        coded = column.cast(pa.string()).fill_null("").combine_chunks().dictionary_encode()
        words = np.array([word.strip() for word in coded.dictionary.to_pylist()], dtype=object)
        return words[coded.indices.to_numpy()].tolist()

    try:
        parts = sorted(path.glob("*.parquet")) if path.is_dir() else [path]
        stored = pa.concat_tables(pq.ParquetFile(part).read() for part in parts)
        stored = stored.drop_columns(
            [name for name in stored.column_names if name.startswith("__index_level")]
        )
        columns = [cells(column) for column in stored.columns]
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{path}: is not a Parquet table of text and numbers: {error}") from error
    return Sheet(path, stored.column_names, columns, range(1, len(stored) + 1), unit="row")


def _read_labels(sheet: Sheet, path: Path | None, required: bool) -> list[str]:
    column = "label"
    if path is not None:
        counts, sheet = sheet, read_sheet(path, ("y", "label"))
        column = "label" if "label" in sheet else "y"
        sheet.position(column)
        if len(sheet) != len(counts):
            raise DataError(f"{path}: has {len(sheet)} labels, but {counts.path} has {len(counts)} rows.")
    elif required and "label" not in sheet:
        raise DataError(
            f"{sheet.path}: the header has no 'label' column. Add one that says ransomware, malware or "
            "benign, or name a file of labels with --labels."
        )
    binary = {"0": "benign", "1": RANSOMWARE}
    words = binary if set(sheet.texts(column)) <= set(binary) else LABEL_WORDS
    if not required:  # Scoring reads no label, so an odd one is merely unknown.
        return [words.get(cell.casefold(), "") for cell in sheet.texts(column)]
    return read_words(sheet, column, words, required=True)


def read_words(sheet: Sheet, column: str, meanings: Mapping[str, str], required: bool) -> list[str]:
    cells = sheet.texts(column)
    if not required and not any(cells):
        return cells
    for cell in dict.fromkeys(cells):
        if cell.casefold() not in meanings:
            found = f"is {cell[:60]!r}" if cell else "is empty"
            choices = " or ".join(dict.fromkeys(meanings.values()))
            raise DataError(f"{sheet.where(cells.index(cell))}: {column!r} {found}. Write {choices}.")
    return [meanings[cell.casefold()] for cell in cells]


def _read_samples(sheet: Sheet) -> list[str]:
    if "sample" not in sheet:
        return [str(row + 1) for row in range(len(sheet))]
    samples = sheet.texts("sample")
    if "" in samples:
        raise DataError(f"{sheet.where(samples.index(''))}: 'sample' is empty. Name the sample in every row.")
    return samples


def _kind(sheet: Sheet, samples: list[str], wanted: str | None) -> str:
    # `time` is also a function of the C library, so it may head a column of call counts.
    found = "counter" if "time" in sheet and len(set(samples)) * 2 <= len(samples) else "sample"
    if wanted == "counter" and not ("time" in sheet and "sample" in sheet):
        raise DataError(f"{sheet.path}: is not a counter table, which has 'sample' and 'time' columns.")
    if wanted == "sample" and found == "counter":
        raise DataError(f"{sheet.path}: is a counter table, but this detector needs one row per sample.")
    return wanted or found


def _feature_positions(sheet: Sheet, reserved: tuple[str, ...]) -> list[int]:
    # An unnamed first column is the row index that pandas and R write.
    index = 0 if column_key(sheet.header[0]) in ("", "unnamed:_0") else None
    positions = [i for i, name in enumerate(sheet.header) if column_key(name) not in reserved and i != index]
    # In a row or two, text is as likely a slip as a remark, and is reported as one.
    for position in [position for position in positions if len(sheet) > 2 and sheet.holds_prose(position)]:
        log.warning("%s: column %r holds no numbers, and is ignored.", sheet.path, sheet.header[position])
        positions.remove(position)
    if not positions:
        raise DataError(
            f"{sheet.path}: has no columns of numbers, only {', '.join(map(repr, sheet.header[:9]))}."
        )
    for name, count in Counter(sheet.header[position] for position in positions).items():
        if count > 1 or not name:
            fault = f"{count} columns are named {name!r}" if name else "a column has no name"
            raise DataError(f"{sheet.path}: {fault}. Give each column a name of its own.")
    return positions


def _check_agreement(sheet: Sheet, samples: list[str], column: str, cells: list[str]) -> None:
    first: dict[str, str] = {}
    for row, (sample, cell) in enumerate(zip(samples, cells, strict=True)):
        if first.setdefault(sample, cell) != cell:
            raise DataError(
                f"{sheet.where(row)}: sample {sample!r} has the {column} {cell!r} here, but "
                f"{first[sample]!r} at {sheet.unit} {sheet.lines[samples.index(sample)]}. Give it one."
            )


def _check_times(sheet: Sheet, samples: list[str], time: np.ndarray) -> None:
    if np.isnan(time).any():
        raise DataError(f"{sheet.where(int(np.isnan(time).argmax()))}: 'time' is empty. Give it in seconds.")
    numbers = {sample: number for number, sample in enumerate(dict.fromkeys(samples))}
    owner = np.array([numbers[sample] for sample in samples])
    order = np.lexsort((time, owner))
    repeated = order[1:][(np.diff(owner[order]) == 0) & (np.diff(time[order]) == 0)]
    if len(repeated):
        row = int(repeated.min())
        raise DataError(
            f"{sheet.where(row)}: sample {samples[row]!r} already has a reading at time {time[row]:g}. "
            "Remove the repeat, or give each run a sample name of its own."
        )
