"""Decoys: valid, believable documents that one seed reproduces byte for byte."""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from random import Random

from vm_templates.decoys import documents, media
from vm_templates.decoys.names import Names

__all__ = ["Decoy", "generate"]

# Extension -> how common it is, and its writer, which takes the size to aim for.
_TYPES: dict[str, tuple[int, Callable[[Random, int], bytes]]] = {
    "docx": (19, documents.docx),
    "xlsx": (14, documents.xlsx),
    "pdf": (17, documents.pdf),
    "jpg": (18, media.jpg),
    "png": (8, media.png),
    "txt": (9, documents.txt),
    "csv": (7, documents.csv),
    "zip": (4, documents.archive),
    "mp3": (4, media.mp3),
}
# Large files are few, and stand at fixed places so that a small set has them and a huge one stays small.
_LARGE = {60: ("jpg", 2_400_000), 140: ("mp3", 4_000_000), 220: ("pdf", 3_000_000), 280: ("zip", 900_000)}
_LARGE_EVERY = 2500
_TINY_EVERY = 20
_NEWEST = datetime(2025, 12, 19, tzinfo=UTC)


@dataclass(frozen=True)
class Decoy:
    path: str
    """Relative to the user's profile, with forward slashes."""
    content: bytes
    modified: datetime


def generate(count: int, seed: int) -> Iterator[Decoy]:
    """Yield `count` decoys, no two alike in name or content."""
    rng = Random(f"decoys {seed}")
    names = Names(rng, count)
    seen: set[bytes] = set()
    while len(seen) < count:
        extension, size = _plan(rng, len(seen))
        content = _TYPES[extension][1](rng, size)
        if (digest := hashlib.sha256(content).digest()) not in seen:
            seen.add(digest)
            modified = _office_hours(rng)
            yield Decoy(names.next(extension, modified), content, modified)


def _plan(rng: Random, index: int) -> tuple[str, int]:
    if large := _LARGE.get(index % _LARGE_EVERY):
        return large[0], int(large[1] * rng.uniform(0.9, 1.1))
    if index % _TINY_EVERY == _TINY_EVERY - 1:
        return rng.choice(["txt", "csv"]), int(100 * 10 ** (rng.random() ** 2))
    size = int(min(max(rng.lognormvariate(9.3, 1.05), 1000), 400_000))
    if index < len(_TYPES):
        return list(_TYPES)[index], size
    return rng.choices(list(_TYPES), [share for share, _ in _TYPES.values()])[0], size


def _office_hours(rng: Random) -> datetime:
    day = _NEWEST - timedelta(days=int(rng.triangular(0, 1800, 0)))
    day -= timedelta(days=max(day.weekday() - 4, 0))
    return day + timedelta(seconds=rng.randrange(8 * 3600, 18 * 3600))
