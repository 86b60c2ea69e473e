"""Call a parser on hostile bytes in a child process with limits.

The child is a fresh interpreter, so threads in the caller are no hazard. It gets none of the caller's
environment or open files, and only JSON passes either way. It keeps the caller's user and file system.
"""

import contextlib
import importlib
import json
import os
import resource
import selectors
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import IO, Any, NamedTuple

MIB = 1 << 20


class ParserFailed(Exception):
    """The parser raised, crashed or passed a limit. The message says which, and may quote hostile text."""


class Bounds(NamedTuple):
    memory_mb: int = 1024
    cpu_seconds: int = 60
    wall_seconds: float = 180
    output_mb: int = 16
    file_mb: int = 0
    """The largest file that the parser may write."""


def call(function: Callable[..., Any], *arguments: Any, bounds: Bounds = Bounds()) -> Any:  # noqa: B008
    """The result of `function(*arguments)` as JSON data, or `ParserFailed`.

    `function` stands at the top of an importable module. Paths arrive as text, and a pydantic model comes
    back as a dictionary. The result was made from hostile bytes: validate it.
    """
    request = [sys.path, function.__module__, function.__name__, arguments, bounds]
    environment = {name: os.environ[name] for name in ("LD_LIBRARY_PATH",) if name in os.environ}
    # A file, not a pipe or the command line: writing it can't block, and `ps` shows no password.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(json.dumps(request, default=os.fspath).encode())
        stdin.seek(0)
        with subprocess.Popen(
            [sys.executable, "-I", "-B", "-X", "utf8", __file__],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=environment | {"OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        ) as child:
            try:
                assert child.stdout
                output = _read(child.stdout, bounds)
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
    return _result(output, child.returncode, bounds)


def _read(pipe: IO[bytes], bounds: Bounds) -> bytearray:
    deadline = time.monotonic() + bounds.wall_seconds
    output = bytearray()
    with selectors.DefaultSelector() as selector:
        selector.register(pipe, selectors.EVENT_READ)
        while selector.select(deadline - time.monotonic()):
            if not (chunk := os.read(pipe.fileno(), MIB)):
                return output
            output += chunk
            if len(output) > bounds.output_mb * MIB:
                raise ParserFailed(f"the parser's result is over the limit of {bounds.output_mb} MiB")
    raise ParserFailed(f"the parser passed its time limit of {bounds.wall_seconds:g} s")


def _result(output: bytearray, status: int, bounds: Bounds) -> Any:
    with contextlib.suppress(ValueError, RecursionError):
        match json.loads(output):
            case {"result": result}:
                return result
            case {"error": str(error)}:
                raise ParserFailed(error[:500].encode(errors="replace").decode())
    if status == -signal.SIGXCPU:
        raise ParserFailed(f"the parser passed its limit of {bounds.cpu_seconds} s of CPU time")
    how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
    raise ParserFailed(f"the parser crashed ({how})")


def _restrict(bounds: Bounds) -> None:
    for kind, wanted in (
        (resource.RLIMIT_CORE, 0),
        # Not RLIMIT_AS: YARA-X reserves gigabytes of address space that it never touches.
        (resource.RLIMIT_DATA, bounds.memory_mb * MIB),
        (resource.RLIMIT_CPU, bounds.cpu_seconds),
        (resource.RLIMIT_FSIZE, bounds.file_mb * MIB),
    ):
        inherited = resource.getrlimit(kind)[1]
        # With no gap between soft and hard, the kernel sends SIGKILL, which doesn't tell its cause.
        hard = wanted + (kind == resource.RLIMIT_CPU)
        hard = hard if inherited == resource.RLIM_INFINITY else min(hard, inherited)
        resource.setrlimit(kind, (min(wanted, hard), hard))
    # Ends the child even if the caller was killed.
    signal.alarm(int(bounds.wall_seconds) + 2)


def _serve() -> None:
    sys.path[:], module, name, arguments, numbers = json.load(sys.stdin)
    bounds = Bounds(*numbers)
    _restrict(bounds)
    with os.fdopen(os.dup(1), "w") as reply:
        os.dup2(2, 1)  # What a library prints stays out of the reply.
        try:
            result = getattr(importlib.import_module(module), name)(*arguments)
            text = json.dumps({"result": result}, default=lambda model: model.model_dump(mode="json"))
        except MemoryError:
            text = json.dumps({"error": f"the parser passed its memory limit of {bounds.memory_mb} MiB"})
        except Exception as error:
            text = json.dumps({"error": f"{type(error).__name__}: {error}"})
        reply.write(text)


if __name__ == "__main__":
    _serve()
