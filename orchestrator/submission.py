"""Turns what was submitted into a batch of runs."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from db import batches, queries
from db.batches import Request
from db.models import Batch
from db.store import file_hash
from detectors.spellings import Misspelt, read_dates, read_numbers
from orchestrator.errors import BadInput
from orchestrator.intake.candidate import Candidate, Rejected
from orchestrator.intake.collect import collect
from orchestrator.lab import Lab
from orchestrator.settings import explain
from workers import sample_types
from workers.settings import Options

MANIFEST_OPTIONS = tuple(Options.model_fields.keys() - {"entry"})
REFERENCE = "reference"
_CHUNK = 500
_DATE_AND_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d:")


@dataclass
class Submission:
    paths: Sequence[Path]
    manifest: Path | None = None
    options: dict[str, Any] = field(default_factory=dict)
    """Fields of `Options`. A manifest's cells go before them, and the settings after."""
    label: str | None = None
    family: str | None = None
    passwords: Sequence[str] = ()
    entry: str | None = None
    name: str | None = None
    priority: int = 0
    again: bool = False
    dry_run: bool = False


@dataclass
class Receipt:
    batch: int | None = None
    """None for a dry run, or if nothing was accepted."""
    accepted: list[dict[str, Any]] = field(default_factory=list)
    rejected: list[Rejected] = field(default_factory=list)
    conflicts: list[dict[str, Any]] = field(default_factory=list)
    queued: Counter[str] = field(default_factory=Counter)
    """New runs, by template."""


def submit(
    lab: Lab, submission: Submission, receipt: Receipt, on_progress: Callable[[], None] = lambda: None
) -> None:
    """`receipt` fills as it goes, so that a caller who is interrupted knows what was queued."""
    versions = template_versions(lab)
    defaults = lab.settings.model_dump(include={"mode", "timeout", "hooks"})
    defaults |= {"template": lab.settings.default_template} | submission.options
    try:
        _options(defaults, versions)
    except ValueError as error:
        raise BadInput(str(error)) from error
    if not submission.dry_run:
        lab.store.check()
    found = collect(
        submission.paths,
        manifest=submission.manifest,
        passwords=submission.passwords,
        entry=submission.entry,
        limits=lab.settings.intake,
        scratch=lab.settings.home,
        options=MANIFEST_OPTIONS,
    )
    requests, batch = _requests(lab, submission, found, defaults, versions, receipt), None
    while chunk := list(islice(requests, _CHUNK)):
        with lab.session() as session:
            if batch is None or submission.dry_run:
                batch = Batch(
                    name=submission.name and _storable(submission.name), priority=submission.priority
                )
                session.add(batch)
                session.flush()
            batches.enqueue(session, batch, chunk, versions, submission.again)
            if submission.dry_run:
                session.rollback()
        receipt.batch = None if submission.dry_run else batch.id
        _acknowledge(chunk, receipt)
        on_progress()
    if receipt.batch:
        lab.broker.wake(receipt.queued)


def template_versions(lab: Lab) -> dict[str, set[str]]:
    """What each template name stands for: among the slots at work, or else on this host."""
    with lab.session() as session:
        offered = queries.offered_versions(session)
    return {name: {template.id} for name, template in lab.library.by_name().items()} | offered


def _requests(
    lab: Lab,
    submission: Submission,
    found: Iterable[Candidate | Rejected],
    defaults: dict[str, Any],
    versions: dict[str, set[str]],
    receipt: Receipt,
) -> Iterator[Request]:
    for candidate in found:
        if isinstance(candidate, Rejected):
            receipt.rejected.append(candidate)
            continue
        try:
            with candidate.path.open("rb") as file:
                named = None if candidate.entry else sample_types.by_name(candidate.name, file.read(2))
            options = _options(
                {"type": named} | defaults | candidate.options | {"entry": candidate.entry}, versions
            )
            size = candidate.path.stat().st_size
            sha256 = file_hash(candidate.path) if submission.dry_run else lab.store.add_sample(candidate.path)
        except (OSError, ValueError) as error:
            receipt.rejected.append(Rejected(candidate.name, str(error)))
            continue
        family = candidate.family or submission.family
        yield Request(
            sha256=sha256,
            size=size,
            name=_storable(candidate.name),
            label=candidate.label or submission.label,
            family=family and _storable(family),
            first_seen=candidate.first_seen,
            template=options.template,
            options=options.model_dump_json(),
            options_key=options.key(),
            launch_key=options.key("mode", "timeout", "hooks"),
        )


def _options(values: dict[str, Any], versions: dict[str, set[str]]) -> Options:
    try:
        if isinstance(timeout := values.get("timeout"), str):
            values = values | {"timeout": read_numbers([timeout], None)[timeout]}
        if isinstance(date := values.get("date"), str) and not _DATE_AND_TIME.match(date):
            day = read_dates([date])[date]
            values = values | {"date": day and f"{day}T12:00:00"}
        options = Options.model_validate(values)
    except Misspelt as error:
        raise ValueError(f"the option value {error.cell!r} {error}") from error
    except ValidationError as error:
        raise ValueError(explain(error)) from error
    if options.template not in versions and options.template != REFERENCE:
        known = ", ".join(sorted(versions)) or REFERENCE
        raise ValueError(
            f"template: neither this host nor any worker has {options.template!r}. Known: {known}"
        )
    return options


def _storable(text: str) -> str:
    """PostgreSQL holds neither NUL nor a lone surrogate."""
    return text.replace("\0", "?").encode(errors="replace").decode()


def _acknowledge(requests: list[Request], receipt: Receipt) -> None:
    for request in requests:
        sample = {
            "sha256": request.sha256,
            "name": request.name,
            "label": request.label,
            "family": request.family,
        }
        receipt.accepted.append(sample | {"run": receipt.batch and request.run, "reused": request.reused})
        if request.conflict:
            receipt.conflicts.append(sample | {"reason": request.conflict})
        if not request.reused:
            receipt.queued[request.template] += 1
