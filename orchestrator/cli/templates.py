"""`trapline template`."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

import click

from orchestrator.cli.output import as_json_option, print_json, say
from orchestrator.errors import LabFailed

if TYPE_CHECKING:
    from orchestrator.lab import Lab
    from vm_templates.template import Template


def prepare_host(lab: "Lab", templates: Collection[str]) -> None:
    """Before local workers start: refuse a host that can't run them, and build the reference guest if wanted."""
    from orchestrator import doctor

    doctor.require(doctor.TO_RUN)
    for name in set(templates) - lab.library.by_name().keys():
        _build_reference(lab) if name == "reference" else lab.library.get(name)


def _build_reference(lab: "Lab", decoys: int | None = None) -> "Template":
    from orchestrator import doctor
    from vm_templates import reference

    doctor.require(doctor.TO_RUN | doctor.TO_BUILD)
    return _ready(
        lab, reference.build(lab.library, lab.settings.cache, say, decoys or reference.DEFAULT_DECOYS)
    )


def _ready(lab: "Lab", made: "Template") -> "Template":
    from workers.sandbox.box import GuestFailed
    from workers.sandbox.image import image_of

    try:
        image_of(made, lab.settings.cache, lab.settings.sandbox, say)
    except GuestFailed as error:
        raise LabFailed(f"{error}\nTry `trapline doctor`.") from error
    return made


def _describe(found: "Template") -> dict[str, object]:
    return found.model_dump(mode="json", include={"name", "version", "built"}) | {
        "system": found.machine.system
    }


def _announce(found: "Template", what: str, as_json: bool) -> None:
    print_json(_describe(found)) if as_json else click.echo(f"{found.id} {what}.")


@click.group()
def template() -> None:
    """Build, list and share the guests that samples run in."""


@template.group()
def build() -> None:
    """Build a template."""


@build.command()
@click.option("--decoys", type=click.IntRange(10, 20_000), help="How many to plant. Default: 300.")
@as_json_option
def reference(decoys: int | None, as_json: bool) -> None:
    """Debian with Wine: for trying the lab, for tests and for benign programs. Does nothing if it is current."""
    from orchestrator.lab import Lab

    _announce(_build_reference(Lab(), decoys), "is ready", as_json)


@template.command("list")
@as_json_option
def list_(as_json: bool) -> None:
    """List this host's templates. A bare name stands for its last version here."""
    from orchestrator.lab import Lab

    found = Lab().library.all()
    if as_json:
        print_json(list(map(_describe, found)))
    else:
        lines = [f"{one.id}  {one.machine.system}  built {one.built:%Y-%m-%d %H:%M}" for one in found]
        click.echo("\n".join(lines) or "No template yet. `trapline template build reference` makes one.")


@template.command()
@click.argument("name", metavar="NAME[@VERSION]")
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@as_json_option
def export(name: str, file: Path, as_json: bool) -> None:
    """Pack a template into FILE, for another host. The file holds the guest's SSH key."""
    from detectors.delimited import replacing
    from orchestrator.lab import Lab

    with replacing(file) as scratch:
        exported = Lab().library.export(name, scratch)
    _announce(exported, f"is in {file}", as_json)


@template.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@as_json_option
def import_(file: Path, as_json: bool) -> None:
    """Add a template that another host exported. Its content must match its version."""
    from orchestrator.lab import Lab

    lab = Lab()
    _announce(_ready(lab, lab.library.import_(file)), "is ready", as_json)
