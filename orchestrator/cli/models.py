"""`trapline model`."""

import click

from orchestrator.cli.output import as_json_option, print_json
from orchestrator.figures import day_and_time, grid


@click.group()
def model() -> None:
    """List the lab's models, and choose those that score runs."""


@model.command("list")
@as_json_option
def list_(as_json: bool) -> None:
    """List every model, with its figures on the samples that were held out when it was trained."""
    from db import versions
    from orchestrator.lab import Lab

    lab = Lab()
    with lab.session() as session:
        found = versions.models(session)
    if as_json:
        shown = ("name", "detector", "group", "current", "held_out", "sha256", "created")
        store = lab.settings.store.rstrip("/")
        print_json(
            [
                {name: getattr(row, name) for name in shown}
                | {"dataset": f"v{row.dataset_id}", "path": f"{store}/{row.key}"}
                for row in found
            ]
        )
    elif found:
        figures = ("tested", "mcc", "auc", "recall", "fpr")
        rows = [
            [row.name, "yes" * row.current, f"v{row.dataset_id}/{row.group}", day_and_time(row.created)]
            + [row.held_out[name] for name in figures]
            for row in found
        ]
        click.echo("\n".join(grid([["model", "current", "dataset", "trained (UTC)", *figures], *rows])))
    else:
        click.echo("No model yet. The nightly job trains them, and so does `trapline dataset build --train`.")


@model.command()
@click.argument("name", metavar="MODEL")
@as_json_option
def promote(name: str, as_json: bool) -> None:
    """Make MODEL the one that scores its group's runs, whatever its figures."""
    from db import versions
    from orchestrator.datasets import find_model
    from orchestrator.lab import Lab

    lab = Lab()
    row, _ = find_model(lab, name)
    with lab.session() as session:
        versions.promote(session, row)
    text = f"{row.name} now scores {row.group}. `trapline reanalyze` brings earlier reports up to date."
    print_json({"name": row.name, "group": row.group}) if as_json else click.echo(text)
