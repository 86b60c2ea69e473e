"""7z archives, with or without a password on their data and their list of names."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import py7zr
import py7zr.py7zr

from orchestrator.intake.archive import WRONG_PASSWORD, Member, Unusable, cause

# py7zr has no setting for this, and would hold several copies of 128 MB at a time.
py7zr.py7zr.get_memory_limit = lambda: 8 << 20


class _Files:
    """Makes plain files for py7zr to fill, so that it never makes a link or sets a mode."""

    def __init__(self, targets: dict[int, Path]) -> None:
        self._targets = targets

    def create(self, filename: str) -> IO[bytes]:
        return self._targets[int(Path(filename).name)].open("wb")


def _files(archive: py7zr.SevenZipFile) -> list[Any]:
    return [file for file in archive.files if not file.is_directory]


class SevenZipArchive:
    def __init__(self, file: IO[bytes], passwords: list[str]) -> None:
        self._file = file
        self._passwords: list[str | None] = [None, *passwords]
        self.members: list[Member] = self._unlocked(
            lambda archive: [
                Member(
                    file.filename, file.uncompressed, file.is_symlink or file.is_junction or file.is_socket
                )
                for file in _files(archive)
            ]
        )

    def extract(self, targets: dict[int, Path]) -> dict[int, str]:
        def write(archive: py7zr.SevenZipFile) -> None:
            # Numbered, members can't clash or be refused for their names.
            for file in archive.files:
                file.file_properties()["filename"] = "folder"
            for index, file in enumerate(_files(archive)):
                file.file_properties()["filename"] = str(index)
            factory: Any = _Files(targets)
            archive.extract(targets=[str(index) for index in targets], factory=factory)

        # Members are compressed as one stream, so they fail together.
        self._unlocked(write)
        return {}

    def _unlocked(self, action: Callable[[py7zr.SevenZipFile], Any]) -> Any:
        """Try the passwords in turn, and forget those that fail."""
        while self._passwords:
            password = self._passwords[0]
            try:
                self._file.seek(0)
                with py7zr.SevenZipFile(self._file, password=password) as archive:
                    return action(archive)
            except py7zr.PasswordRequired:
                pass
            except py7zr.UnsupportedCompressionMethodError as error:
                raise Unusable(cause(NotImplementedError(error.message))) from error
            except Exception as error:
                if (failure := cause(error, password is not None)) != WRONG_PASSWORD:
                    raise Unusable(failure) from error
            del self._passwords[0]
        raise Unusable(WRONG_PASSWORD)
