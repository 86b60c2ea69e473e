import importlib
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from workers.confined import Bounds, ParserFailed, call

PARSERS = """
import os, resource, time
def echo(*values): print("noise", flush=True); return values
def fail(): raise ValueError("bad header \\udc80")
def hoard(): return len(bytearray(500 << 20))
def spin():
    while True: pass
def hang(): time.sleep(600)
def babble(): return "x" * (3 << 20)
def crash(): os.abort()
def leave(): os._exit(3)
def write(path): open(path, "wb", buffering=0).write(b"x")
def surroundings(): return dict(os.environ), resource.getrlimit(resource.RLIMIT_CORE)
"""


@pytest.fixture
def parsers(tmp_path, monkeypatch):
    (tmp_path / "failing_parsers.py").write_text(PARSERS)
    monkeypatch.syspath_prepend(tmp_path)
    return importlib.import_module("failing_parsers")


def test_arguments_and_results_travel_as_json(parsers, tmp_path):
    odd = tmp_path / os.fsdecode(b"\xff")
    assert call(parsers.echo, odd, {"n": [1, None]}) == [str(odd), {"n": [1, None]}]


@pytest.mark.parametrize(
    ("name", "bounds", "cause"),
    [
        ("fail", Bounds(), r"ValueError: bad header \?"),
        ("hoard", Bounds(memory_mb=100), "memory limit of 100 MiB"),
        ("spin", Bounds(cpu_seconds=1), "1 s of CPU"),
        ("hang", Bounds(wall_seconds=0.5), "time limit"),
        ("babble", Bounds(output_mb=1), "limit of 1 MiB"),
        ("crash", Bounds(), r"crashed \(Abort"),
        ("leave", Bounds(), "exit status 3"),
    ],
)
def test_every_failure_is_one_exception_and_leaves_no_process(parsers, name, bounds, cause):
    before = set(psutil.Process().children())
    with pytest.raises(ParserFailed, match=cause):
        call(getattr(parsers, name), bounds=bounds)
    assert set(psutil.Process().children()) <= before


def test_a_parser_fills_no_file_unless_allowed(parsers, tmp_path):
    with pytest.raises(ParserFailed, match="too large"):
        call(parsers.write, tmp_path / "out")
    call(parsers.write, tmp_path / "out", bounds=Bounds(file_mb=1))
    assert (tmp_path / "out").read_bytes() == b"x"


def test_the_child_sees_no_settings_and_dumps_no_core(parsers, monkeypatch):
    monkeypatch.setenv("TRAPLINE_DATABASE", "secret")
    environment, core = call(parsers.surroundings)
    assert "TRAPLINE_DATABASE" not in environment
    assert core == [0, 0]


def test_threads_can_call_at_once(parsers):
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: call(parsers.echo, n), range(8))) == [[n] for n in range(8)]
