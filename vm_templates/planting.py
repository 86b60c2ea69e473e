"""Plants decoys, and keeps the host's copy of them: the manifest that damage is judged against."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from vm_templates.decoys import Decoy


@dataclass(frozen=True)
class Planted:
    path: str
    """In the guest, as a full Windows path."""
    modified: int
    """Seconds since 1970."""
    content: bytes


def plant(decoys: Iterable[Decoy], folder: Path, guest_folder: str) -> list[Planted]:
    """Write the decoys under `folder`, which will be `guest_folder` in the guest."""
    planted = []
    for decoy in decoys:
        file, modified = folder / decoy.path, int(decoy.modified.timestamp())
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(decoy.content)
        os.utime(file, (modified, modified))
        planted.append(Planted(str(PureWindowsPath(guest_folder, decoy.path)), modified, decoy.content))
    return planted


def write_manifest(planted: list[Planted], file: Path) -> None:
    table = pa.Table.from_pylist([vars(decoy) for decoy in planted])
    pq.write_table(table, file, compression="zstd", use_dictionary=False, write_statistics=False)


def read_manifest(file: Path | BinaryIO) -> list[Planted]:
    return [Planted(**row) for row in pq.ParquetFile(file).read().to_pylist()]
