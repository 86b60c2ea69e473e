"""Finds built datasets and the lab's models by the names that people give."""

from pathlib import Path

from db import models, versions
from detectors.estimator import Detector
from detectors.models import Model
from detectors.table import Table
from orchestrator.errors import BadInput
from orchestrator.lab import Lab, NotFound
from workers.datasets.reading import Version
from workers.scoring.panel import fetch_model


def find_version(lab: Lab, name: str) -> Version:
    with lab.session() as session:
        dataset = versions.find_dataset(session, name)
    if dataset is None:
        raise NotFound(f"There is no dataset {name!r}. `trapline dataset list` names those that were built.")
    return Version(lab.store, dataset)


def built_table(name: Path, detector: Detector, own_group: str | None = None) -> Table:
    """`name` is VERSION or VERSION/GROUP. `own_group` is that of a model that the lab trained."""
    version = find_version(Lab(), name.parts[0])
    groups = version.groups(detector.name)
    named = [group for group in groups if name.parts[1:] in ((), (group,))]
    if own_group and named:
        if own_group not in named:
            raise BadInput(
                f"{name}: holds no recordings of {own_group}, the only group that this model scores."
            )
        named = [own_group]
    if len(named) == 1:
        return version.table(detector.name, named[0])
    if not groups:
        raise BadInput(
            f"{name}: has no table for {detector.name}. `trapline dataset show` says what was left out."
        )
    choices = (
        f"  {version.dataset.name}/{group}  {version.manifest.groups[group].group}" for group in groups
    )
    raise BadInput("\n".join([f"{name}: groups are never mixed, so name one of these:", *choices]))


def find_model(lab: Lab, name: str) -> tuple[models.Model, Model]:
    with lab.session() as session:
        row = versions.find_model(session, name)
    if row is None:
        raise NotFound(f"There is no model {name!r}. `trapline model list` names the lab's.")
    return row, fetch_model(lab.store, row.key)
