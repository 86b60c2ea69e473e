"""The user's programs, and the command that installs each without a question."""

import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

from pathvalidate import is_valid_filename

from vm_templates.errors import BadTemplate

_COMMANDS = {
    ".exe": '"{file}" {args}',
    ".msi": 'msiexec.exe /i "{file}" /qn /norestart {args}',
    ".bat": '"{file}" {args}',
    ".cmd": '"{file}" {args}',
    ".ps1": 'powershell.exe -NoProfile -ExecutionPolicy Bypass -File "{file}" {args}',
}


@dataclass(frozen=True)
class Program:
    path: Path
    """An installer, or a folder with all that one needs."""
    command: str
    """For cmd.exe, in the folder that holds the files."""

    @classmethod
    def of(cls, path: Path, args: str) -> "Program":
        """For a folder, `args` is the whole command."""
        for file in (path, *path.rglob("*")):
            if not os.access(file, os.R_OK):
                raise BadTemplate(f"{file} is missing or can't be read.")
            if (file != path or path.is_file()) and not is_valid_filename(file.name, platform="windows"):
                raise BadTemplate(f"Windows can't hold a file called {file.name!r}. Rename {file}.")
        if path.is_dir():
            if not args.strip():
                raise BadTemplate(
                    f"{path} is a folder: give the command to run in it, such as 'setup.exe /S'."
                )
            return cls(path, args)
        if path.suffix.lower() not in _COMMANDS:
            raise BadTemplate(f"{path} is not an installer. Give a folder, or one of {', '.join(_COMMANDS)}.")
        return cls(path, _COMMANDS[path.suffix.lower()].format(file=path.name, args=args).rstrip())

    def pack(self, file: Path) -> None:
        with tarfile.open(file, "w", dereference=True, encoding="utf-8") as archive:
            archive.add(self.path, "." if self.path.is_dir() else self.path.name)
