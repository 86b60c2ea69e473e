"""`trapline report` and `export`."""

import gc
import json
import os
from pathlib import Path

import click

from orchestrator.cli.output import as_json_option, print_json, say
from orchestrator.errors import BadInput

run_argument = click.argument("name", metavar="RUN_OR_SHA256")
FILE = click.Path(dir_okay=False, path_type=Path)
STYLES = {".txt": "text", ".json": "json", ".html": "html", ".htm": "html"}


def write(file: Path, text: str) -> None:
    from detectors.delimited import replacing

    with replacing(file) as scratch:
        scratch.write_text(text, encoding="utf-8")


@click.command()
@run_argument
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "json", "html"]),
    help="Default: by the ending of --out, or text.",
)
@click.option("--out", type=FILE, help="Write it here, and not to standard output.")
@as_json_option
def report(name: str, style: str | None, out: Path | None, as_json: bool) -> None:
    """Print a run's report, or a sample's latest."""
    click.get_current_context().call_on_close(gc.enable)
    gc.disable()  # all that is read stays in use, and searching it for garbage only costs time
    from orchestrator import reports, text
    from orchestrator.lab import Lab

    if as_json and (out or style == "html"):
        raise click.UsageError("--json prints the report as JSON. Leave it out with --out or --format html.")
    style = "json" if as_json else style or STYLES.get(out.suffix.lower() if out else "", "text")
    lab = Lab()
    run = reports.find_run(lab, name)
    if style == "html":
        from orchestrator.html.dossier import gather
        from orchestrator.html.run_page import run_page

        document = run_page(gather(lab, run))
    elif style == "json":
        document = json.dumps(reports.of_run(lab, run).model_dump(mode="json"), indent=2)
    else:
        document = text.report_text(reports.of_run(lab, run))
    if out:
        write(out, document + "\n")
    else:
        # The page says that it is UTF-8, whatever the locale.
        click.echo(document.encode() if style == "html" else document)


@click.command()
@run_argument
@click.option("--out", type=FILE, help="Default: run-NUMBER.zip, unless that exists.")
@click.option("--password", default="infected", show_default=True)
@as_json_option
def export(name: str, out: Path | None, password: str, as_json: bool) -> None:
    """Pack a run's report, traces, dropped files and a few decoys in an AES-encrypted zip."""
    from orchestrator import reports
    from orchestrator.export import export as pack
    from orchestrator.html.dossier import gather
    from orchestrator.lab import Lab

    if not password:
        raise BadInput(
            "The password is empty, and dropped files may be live malware. Give one, or leave it out."
        )
    lab = Lab()
    run = reports.find_run(lab, name)
    target = out or Path(f"run-{run.id}.zip")
    if not out and target.exists():
        raise BadInput(f"{target} exists. Name a file with --out, which may replace it.")
    dossier = gather(lab, run)
    members = pack(dossier, target, os.fsencode(password))
    if dossier.missing:
        say(f"{dossier.missing}, so the zip lacks its traces and files.")
    if as_json:
        print_json({"run": run.id, "file": str(target), "members": members, "missing": dossier.missing})
    else:
        click.echo(f"Wrote {click.format_filename(target)}: {len(members)} files.")
