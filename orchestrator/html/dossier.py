"""A run's report together with what its evidence adds, as the page and the export need it."""

from dataclasses import dataclass, field

import zstandard

from db.models import Run
from db.store import Store, sample_key
from detectors.traits.facts import FileFacts
from guest_agent.protocol import ProtocolError
from orchestrator import reports
from orchestrator.lab import Lab
from workers.analysis.details import Details, details, hashes
from workers.analysis.report import Report
from workers.filing import Evidence, decoys_in
from workers.settings import Options


@dataclass
class Dossier:
    report: Report
    options: Options
    details: dict[str, Details] = field(default_factory=dict)
    """By mode."""
    facts: FileFacts | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    missing: str | None = None
    """Why recordings that the report tells of have no details."""


def gather(lab: Lab, run: Run) -> Dossier:
    report = reports.of_run(lab, run)
    dossier = Dossier(report, Options.model_validate_json(run.options), hashes=_hashes(lab.store, run.sha256))
    findings = {part.mode: part for part in report.recordings}
    try:
        evidence = Evidence.load(lab.store, run)
        dossier.facts = evidence.facts
        for recording in evidence.recordings:
            mode, decoys = recording.conditions.mode, decoys_in(lab.store, recording.conditions.decoys)
            dossier.details[mode] = details(recording, findings[mode], decoys)
    except (OSError, ValueError, ProtocolError):
        dossier.missing = "The evidence of this run is damaged or incomplete"
    if not dossier.missing and findings.keys() - dossier.details.keys():
        gone = "is not in the store" if run.evidence else "was pruned"
        dossier.missing = f"The evidence of this run {gone}"
    return dossier


def _hashes(store: Store, sha256: str) -> dict[str, str]:
    """Empty unless the store holds the very sample. It is unpacked in memory only."""
    try:
        found = hashes(zstandard.ZstdDecompressor().read_to_iter(store.read(sample_key(sha256))))
    except (FileNotFoundError, zstandard.ZstdError):
        return {}
    return found if found["sha256"] == sha256 else {}
