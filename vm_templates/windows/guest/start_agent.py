"""Started at logon, by pythonw. The agent gets a console with no window, which console samples then share."""

import subprocess
from pathlib import Path

_NO_WINDOW = 0x08000000

if __name__ == "__main__":
    folder = Path(__file__).parent
    with (folder / "agent.log").open("wb") as log:
        subprocess.Popen(
            [folder / "python" / "python.exe", "-u", folder / "boot.py"],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            creationflags=_NO_WINDOW,
        )
