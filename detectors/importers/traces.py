"""One sample's counter trace: perf's output, or DeepWare's `timestamp,e1,...,e5` with or without a header."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from detectors.delimited import Sheet, column_key, read_sheet, read_text
from detectors.errors import DataError
from detectors.importers import perf
from detectors.importers.measured import Measured

SECONDS = {"s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
DEEPWARE_STEP = 0.01
# Later than a day, a timestamp counts from boot or from 1970.
LATEST_START = 86_400
READING = re.compile(r"\d[\d.,eE+\s-]*")


def read_trace(path: Path, time_unit: str | None = None, events: list[str] | None = None) -> Measured:
    """`events` renames the file's events, in order."""
    found = list(perf.counts(path, read_text(path)))
    measured = perf.trace(path, found) if found else _read_columns(path, time_unit)
    if events and len(events) != len(measured.features):
        raise DataError(f"{path}: has {len(measured.features)} events, but --events names {len(events)}.")
    return replace(measured, features=events or measured.features)


def _with_header(sheet: Sheet) -> Sheet:
    names = ["timestamp", *(f"e{number}" for number in range(1, len(sheet.header)))]
    # A spreadsheet pads a title to the table's width, so that it passes for the header.
    if len(sheet) and not any(sheet.header[1:]) and all(READING.fullmatch(c[0]) for c in sheet.columns):
        return replace(sheet, header=names)
    if not all(map(READING.fullmatch, sheet.header)):
        return sheet
    return replace(
        sheet,
        header=names,
        columns=[[first, *rest] for first, rest in zip(sheet.header, sheet.columns, strict=True)],
        lines=[sheet.lines[0] - 1 if len(sheet) else 1, *sheet.lines],
    )


def _read_columns(path: Path, time_unit: str | None) -> Measured:
    sheet = _with_header(read_sheet(path, ("timestamp", "time"), whole_rows=True))
    clocks = [i for i, name in enumerate(sheet.header) if re.match(r"time(stamp)?(\b|_)", column_key(name))]
    # An unnamed column is the row index that pandas and R write.
    events = [i for i, name in enumerate(sheet.header) if i not in clocks and name]
    if len(clocks) != 1 or not events or not len(sheet):
        raise DataError(
            f"{path}: holds no readings with a time, so no trace. Record with `perf stat -I 10`, "
            "or give rows of timestamp,e1,...,e5."
        )
    names = [sheet.header[position] for position in events]
    if len(set(names)) < len(names):
        raise DataError(f"{path}: two columns have the same name. Give each event a name of its own.")
    numbers = sheet.numbers([*clocks, *events])
    stamps = numbers[:, 0]
    if not (rises := np.diff(stamps, prepend=-np.inf) > 0).all():
        place = sheet.where(int(rises.argmin()))
        raise DataError(
            f"{place}: the timestamp is empty or does not rise. Put each run in a file of its own."
        )
    unit = time_unit or _unit(path, stamps)
    start = stamps[0] if stamps[0] * SECONDS[unit] > LATEST_START else 0
    notes = (
        [] if time_unit or unit == "s" else [f"read timestamps as {unit}, which gives DeepWare's 10 ms step"]
    )
    time = np.round((stamps - start) * SECONDS[unit], 6 if start else 9)
    return Measured(names, numbers[:, 1:], time, notes=notes)


def _unit(path: Path, stamps: np.ndarray) -> str:
    step = float(np.median(np.diff(stamps))) if len(stamps) > 1 else 0
    if step < 1:
        return "s"
    for unit, seconds in SECONDS.items():
        if abs(step * seconds / DEEPWARE_STEP - 1) < 0.2:
            return unit
    raise DataError(f"{path}: readings are {step:g} apart, in an unknown unit. Name it with --time-unit.")
