"""The regular files at a path, and why anything else there is no sample."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

LITTER = frozenset({".git", ".DS_Store", "__MACOSX"})
"""What other tools leave in folders and archives. It would be taken for samples, and given their label."""


class File(NamedTuple):
    path: Path
    size: int = 0
    identity: tuple[int, int] | None = None
    failure: str | None = None


def unreadable(error: OSError) -> str:
    return "does not exist" if isinstance(error, FileNotFoundError) else f"can't be read: {error.strerror}"


def walk(top: Path) -> Iterator[File]:
    """In order of name. Only `top` may be a link: one in a folder of samples could point at a secret."""
    waiting = [iter([top])]
    while waiting:
        if (path := next(waiting[-1], None)) is None:
            waiting.pop()
            continue
        try:
            status = path.stat(follow_symlinks=path is top)
            if stat.S_ISDIR(status.st_mode):
                waiting.append(map(path.joinpath, sorted(set(os.listdir(path)) - LITTER)))  # noqa: PTH208
                continue
        except OSError as error:
            yield File(path, failure=unreadable(error))
            continue
        if stat.S_ISREG(status.st_mode):
            yield File(path, status.st_size, (status.st_dev, status.st_ino))
        elif stat.S_ISLNK(status.st_mode):
            yield File(path, failure="is a symbolic link inside a folder. Name it directly to follow it")
        else:
            yield File(path, failure="is not a regular file")
