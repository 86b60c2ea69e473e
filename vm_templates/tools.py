"""Runs the programs that a build needs, and turns their failure into a message."""

import subprocess
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from vm_templates.errors import TemplateError

Progress = Callable[[str], None]


@contextmanager
def started(*command: str | Path, **options: Any) -> Iterator["subprocess.Popen[Any]"]:
    """A program whose output can be read. It is ended if the reader fails."""
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options)
    except FileNotFoundError as error:
        raise TemplateError(
            f"{command[0]} is not installed. `trapline doctor` says how to get it."
        ) from error
    with process:
        try:
            yield process
        except BaseException:
            process.terminate()
            raise


def run(*command: str | Path, on_line: Progress | None = None) -> None:
    last: deque[str] = deque(maxlen=15)
    with started(*command, stderr=subprocess.STDOUT, errors="replace") as process:
        for line in process.stdout or ():
            last.append(line)
            if on_line:
                on_line(line.rstrip())
    if process.returncode:
        raise TemplateError(f"{command[0]} failed with status {process.returncode}:\n{''.join(last)}")
