"""Telling an archive by its first bytes, which is all of one that is read outside the confined child."""

from pathlib import Path

MAGIC = {b"PK\x03\x04": "zip", b"PK\x05\x06": "zip", b"PK\x07\x08": "zip", b"7z\xbc\xaf": "7z"}


def archive_format(path: Path) -> str | None:
    """A self-extracting program starts as a program, so it is none."""
    with path.open("rb", buffering=0) as file:
        return MAGIC.get(file.read(4))
