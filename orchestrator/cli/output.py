"""What all commands share: one JSON document on standard output, and progress on standard error."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

as_json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2, default=vars))


def say(text: str) -> None:
    click.echo(text, err=True)


@contextmanager
def live_line() -> Iterator[Callable[[str], None]]:
    """On a terminal, one line that is rewritten. Elsewhere, each change on a line of its own."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status("") as status:
            yield lambda text: status.update(Text(text))
        return
    shown = [""]

    def show(text: str) -> None:
        if text != shown[0]:
            shown[0] = text
            say(text)

    yield show
