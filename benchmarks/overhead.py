"""A slot's overhead, from outside: wall time for each extra distinct sample, less the time observed."""

import argparse
import tempfile
import time
from pathlib import Path

from benchmarks.home import Home
from benchmarks.programs import Program, distinct, drill


def timed(home: Home, programs: list[Program], mode: str) -> float:
    began = time.monotonic()
    reports = home.analyze(programs, "--mode", mode, "--timeout", 2)
    assert {report["verdict"] for report in reports} == {"benign"}
    return time.monotonic() - began - sum(report["timing"]["observed"] for report in reports)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--extra", type=int, default=12)
    parser.add_argument("modes", nargs="*", default=["quiet", "traced"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Home(Path(folder)) as home:
        home.run("template", "build", "reference")
        programs = distinct(drill("counted", home.folder, args="10"), 2 * (arguments.extra + 4))
        for mode in arguments.modes:
            few, many = (
                timed(home, [programs.pop() for _ in range(n)], mode) for n in (2, 2 + arguments.extra)
            )
            print(
                f"{mode}: {(many - few) / arguments.extra:.2f} s an extra sample; {few:.1f} s for a command with 2"
            )


if __name__ == "__main__":
    main()
