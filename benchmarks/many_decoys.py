"""A drill rewrites all of 10,000 decoys. It builds a reference guest of that size, which takes some minutes."""

import sys
import tempfile
from pathlib import Path

from benchmarks.home import Home, logged_onset, recording
from benchmarks.programs import Program, drill
from vm_templates.reference import PROFILE

COUNT = 10_000


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, Home(Path(folder)) as home:
        home.run("template", "build", "reference", "--decoys", COUNT)
        bundle = drill("in-place", home.folder).path.parent
        lines = (rf"in-place.exe {PROFILE}\{name} {COUNT}" for name in ("Documents", "Desktop", "Pictures"))
        (bundle / "run.bat").write_text("\r\n".join(lines))
        (report,) = home.analyze(
            [Program("all", bundle, entry="run.bat")], "--mode", "quiet", "--timeout", 900
        )
        print(f"{report['verdict']}: {report['reasons']}; {report['timing']}")
        print(f"Onset {report['onset']}; the drill logged {logged_onset(recording(report)):.4f}")
    return report["traps"]["damaged"] != COUNT


if __name__ == "__main__":
    sys.exit(main())
