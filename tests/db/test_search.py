import hashlib

from sqlalchemy import update

from db import batches, queries, search
from db.batches import Request
from db.models import Batch, Run
from db.search import Search

SAMPLES = [
    ("Invoice_100%.exe", "ransomware", "REvil"),
    ("Счёт.doc", "ransomware", "Sodinokibi"),
    ("setup.example.com.exe", "benign", None),
    ("loader.dll", None, None),
]


def digest(kind, name):
    return hashlib.new(kind, name.encode()).hexdigest()


def add_batch(session, samples, rename=str):
    session.add(batch := Batch(priority=0))
    session.flush()
    requests = [
        Request(
            digest("sha256", name),
            1,
            rename(name),
            label,
            family,
            None,
            "t",
            "{}",
            "",
            "",
            md5=digest("md5", name),
        )
        for name, label, family in samples
    ]
    batches.enqueue(session, batch, requests, {}, again=False)
    return batch


def test_runs_are_found_by_hash_name_family_and_verdict(database):
    with database.session() as session:
        first = add_batch(session, SAMPLES)
        add_batch(session, SAMPLES[3:], rename=lambda _: "second-name.dll")
        session.execute(
            update(Run).where(Run.name == "loader.dll").values(state="done", verdict="suspicious")
        )

        def names(*text, **wanted):
            return {name for _, _, name in search.runs(session, Search(*text, **wanted), 10).rows}

        invoice, bill, setup, loader = (name for name, _, _ in SAMPLES)
        assert (
            names(digest("sha256", invoice)[:6].upper()) == names(f" {digest('md5', invoice)} ") == {invoice}
        )
        assert names("INVOICE") == names("%") == names("_") == {invoice}
        assert names("счёт") == {bill}
        assert names("example[.]com") == {setup}
        assert names("revil") == names(family="Sodin") == names(label="ransomware") == {invoice, bill}
        assert names("Suspicious") == names(verdict="suspicious") == names(label="none") == {loader}
        assert names("second") == {loader}
        assert names(batch=2) == names("second", batch=2) == {"second-name.dll"}
        assert names("revil", batch=1) == {invoice, bill}
        assert names("revil", batch=2) == names("\0") == names(".exe", state="done") == set()
        (progress,) = queries.progress(session, [first])
        assert (progress.states, progress.verdicts) == ({"pending": 3, "done": 1}, {"suspicious": 1})


def test_pages_neither_skip_nor_repeat_while_runs_arrive(database):
    seen, before = [], None
    with database.session() as session:
        add_batch(session, [(f"old {number}", None, None) for number in range(6)])
        while before or not seen:
            found = search.runs(session, Search(), 2, before)
            seen, before = seen + [run.id for run, _, _ in found.rows], found.next
            add_batch(session, [(f"new {len(seen)}", None, None)])
    assert seen == [6, 5, 4, 3, 2, 1]
