"""Matching rules.yar against a file, or against the strings that another sandbox found in one."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

import yara_x

TEXT_TAGS = ("cryptors", "scripts", "names", "extensions")


@cache
def _rules() -> yara_x.Rules:
    return yara_x.compile(files(__package__).joinpath("rules.yar").read_text())


def _by_tag(results: yara_x.ScanResults, tags: Iterable[str]) -> dict[str, list[str]]:
    return {
        tag: sorted(rule.identifier for rule in results.matching_rules if tag in rule.tags) for tag in tags
    }


def scan_file(path: str) -> dict[str, list[str]]:
    return _by_tag(yara_x.Scanner(_rules()).scan_file(path), ("signature", "packers", *TEXT_TAGS))


def scan_strings(strings: Iterable[str]) -> dict[str, list[str]]:
    text = "".join(f"{string}\0" for string in strings)
    return _by_tag(_rules().scan(text.encode(errors="replace")), TEXT_TAGS)
