"""The APIs that a traced run counts, and the script that counts them."""

import json
import tomllib
from importlib.resources import files

SLOTS = 32768
JOURNAL_BYTES = 32 << 20


def _read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def default_set() -> dict[str, list[str]]:
    """API names by the DLLs that may export them."""
    by_module: dict[str, list[str]] = {}
    for group in tomllib.loads(_read("default.toml"))["group"]:
        names = [
            name.replace("*", width)
            for name in group["names"].split()
            for width in ("AW" if "*" in name else "-")
        ]
        for module in group["modules"].split():
            by_module.setdefault(f"{module}.dll", []).extend(names)
    return by_module


def script(full: bool, memory_prefix: str) -> str:
    settings = {
        "full": full,
        "wanted": default_set(),
        "memoryPrefix": memory_prefix,
        "slots": SLOTS,
        "journalBytes": JOURNAL_BYTES,
        "counter": _read("counter.c"),
    }
    return "\n".join([f"const settings = {json.dumps(settings)};", _read("details.js"), _read("attach.js")])
