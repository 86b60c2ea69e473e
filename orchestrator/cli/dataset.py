"""`trapline dataset`: the tables that detectors learn from."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from orchestrator.cli import versions
from orchestrator.errors import BadInput

if TYPE_CHECKING:
    from detectors.importers.measured import Measured

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
MOST_MESSAGES = 10


@click.group(commands=versions.COMMANDS)
def dataset() -> None:
    """Make the tables that detectors learn from."""


@dataset.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
)
@click.option(
    "--format",
    "source",
    required=True,
    type=click.Choice(["cuckoo", "perf", "api-monitor"], case_sensitive=False),
    help="cuckoo also reads CAPE's reports, and perf DeepWare's timestamp,e1..e5 files.",
)
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="CSV or Parquet.")
@click.option(
    "--label",
    type=click.Choice(["ransomware", "malware", "benign"], case_sensitive=False),
    help="For samples that --labels doesn't list.",
)
@click.option("--family", default="", help="For samples to which --labels gives none.")
@click.option("--labels", type=FILE, help="A CSV of sample, label, [family], [first_seen], [split].")
@click.option("--traits", is_flag=True, help="cuckoo: the 24 traits, in place of API counts.")
@click.option("--known-hashes", type=FILE, help="With --traits: TLSH digests of known ransomware.")
@click.option("--events", metavar="NAME,...", help="perf: new names for the events, in order.")
@click.option("--time-unit", type=click.Choice(["s", "ms", "us", "ns"]), help="perf: of a timestamp column.")
@click.option("--skip-bad", is_flag=True, help="Leave out files that can't be imported, and list them.")
@click.option("--json", "as_json", is_flag=True, help="Print a summary as JSON.")
def import_(
    paths: tuple[Path, ...],
    source: str,
    out: Path,
    label: str | None,
    family: str,
    labels: Path | None,
    skip_bad: bool,
    as_json: bool,
    **how: Any,
) -> None:
    """Turn another tool's output, one file per sample, into a table."""
    from rich.console import Console
    from rich.progress import track

    from detectors.importers.assemble import assemble, find_files, read_files
    from detectors.importers.labels import Declared, Labels
    from detectors.tables import write_table

    read = _reader(source, **how)
    side_files = [path for path in (labels, how["known_hashes"]) if path]
    files = find_files(paths, reports=source == "cuckoo", ignored=side_files)
    _guard_inputs(out, files + side_files)
    console = Console(stderr=True)
    progress = track(files, "Reading", console=console, transient=True, disable=not console.is_terminal)
    imported, failed = read_files(progress, read, Labels(Declared(label or "", family), labels))
    if failed and not (skip_bad and imported):
        advice = ["Nothing was written. --skip-bad leaves such files out."] if imported else []
        raise BadInput("\n".join([*_some(list(failed.values())), *advice]))
    table = assemble(imported, counts=source != "perf" and not how["traits"])
    write_table(table, out)

    notes = [f"{item.path}: {note}." for item in imported for note in item.measured.notes]
    unlabelled = (
        [] if label or labels else ["No --label or --labels: this table can be scored, not trained on."]
    )
    for line in (*_some([f"Skipped {message}" for message in failed.values()]), *_some(notes), *unlabelled):
        click.echo(line, err=True)
    if as_json:
        skipped = [{"path": str(path), "reason": reason} for path, reason in failed.items()]
        summary = {
            "out": str(out),
            "kind": table.kind,
            "samples": len(table),
            "features": len(table.features),
        }
        click.echo(json.dumps(summary | {"skipped": skipped, "notes": notes}))
    else:
        size = f"{len(table)} samples, {len(table.features)} columns of measurements"
        click.echo(f"Wrote a {table.kind} table to {click.format_filename(out)}: {size}.")


def _reader(
    source: str, traits: bool, known_hashes: Path | None, events: str | None, time_unit: str | None
) -> "Callable[[Path], Measured]":
    if (traits and source != "cuckoo") or (known_hashes and not traits):
        raise BadInput("--traits goes with --format cuckoo, and --known-hashes with --traits.")
    if (events or time_unit) and source != "perf":
        raise BadInput("--events and --time-unit go with --format perf.")
    if traits:
        from detectors.importers.cuckoo_traits import read_known_hashes, read_traits

        return partial(read_traits, known=read_known_hashes(known_hashes) if known_hashes else ())
    from detectors.importers import api_monitor, cuckoo, traces

    if source == "perf":
        names = [name.strip() for name in events.split(",")] if events else []
        if len(set(names) - {""}) < len(names):
            raise BadInput("--events needs a different name for each event.")
        return partial(traces.read_trace, time_unit=time_unit, events=names)
    return cuckoo.read_api_counts if source == "cuckoo" else api_monitor.read_call_list


def _guard_inputs(out: Path, inputs: list[Path]) -> None:
    if out.exists() and any(out.samefile(path) for path in inputs):
        raise BadInput(f"{out} is among the files to read, and would be overwritten. Give another --out.")


def _some(messages: list[str]) -> list[str]:
    """The first few, with no character that a terminal would act on."""
    shown = ["".join(c if c.isprintable() else "?" for c in message) for message in messages[:MOST_MESSAGES]]
    return shown + ([f"... and {len(messages) - len(shown)} more."] if len(messages) > len(shown) else [])
