"""What the user declares about imported samples, by option or in a labels file."""

from collections.abc import Iterable
from datetime import date
from pathlib import Path
from typing import NamedTuple

from detectors.delimited import read_sheet
from detectors.errors import DataError
from detectors.spellings import BLANKS
from detectors.tables import DESCRIPTIVE, LABEL_WORDS, SPLIT_WORDS, read_words

NAMING_COLUMNS = ("sample", "path", "file", "name", "sha256", "sha1", "md5")


class Declared(NamedTuple):
    label: str = ""
    family: str = ""
    first_seen: date | None = None
    split: str = ""


def _key(name: str) -> str:
    return name.replace("\\", "/").removeprefix("./").casefold()


class Labels:
    def __init__(self, default: Declared, path: Path | None = None) -> None:
        self._default, self._path = default, path
        self._rows = _read(path) if path else {}

    def of(self, names: Iterable[str], source: Path) -> Declared:
        """What holds for the sample that goes by these names, of which the most telling comes first."""
        row = next((self._rows[key] for key in map(_key, names) if key in self._rows), Declared())
        if self._path and not (row.label or self._default.label):
            raise DataError(f"{source}: has no row in {self._path}. Add one, or give a default with --label.")
        return row._replace(label=row.label or self._default.label, family=row.family or self._default.family)


def _read(path: Path) -> dict[str, Declared]:
    sheet = read_sheet(path, (*NAMING_COLUMNS, *DESCRIPTIVE))
    naming = next((column for column in NAMING_COLUMNS if column in sheet), None)
    if naming is None or "label" not in sheet:
        raise DataError(f"{path}: needs a 'label' column, and a 'sample' column of file names or hashes.")
    labels = read_words(sheet, "label", LABEL_WORDS, required=True)
    families = ["" if cell.casefold() in BLANKS else cell for cell in sheet.texts("family")]
    split = read_words(sheet, "split", SPLIT_WORDS, required=False)
    declared = map(Declared, labels, families, sheet.dates("first_seen"), split)
    rows: dict[str, Declared] = {}
    for index, (name, row) in enumerate(zip(sheet.texts(naming), declared, strict=True)):
        if rows.setdefault(_key(name), row) != row:
            raise DataError(
                f"{sheet.where(index)}: {name[:80]!r} is described differently above. Keep one row."
            )
    return rows
