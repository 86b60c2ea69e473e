"""Finds runs, newest first, a page at a time."""

import re
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Row, Select, and_, func, or_, select, union_all
from sqlalchemy.orm import InstrumentedAttribute, Session

from db.aliases import Aliases
from db.models import VERDICTS, Member, Run, Sample, storable
from db.queries import is_number

MOST_COUNTED = 1000
_HASH = re.compile(r"[0-9a-f]{6,64}")
_DEFANGED = re.compile(r"\[([.@:])\]")


@dataclass(frozen=True)
class Search:
    """A run must meet all that is set."""

    text: str | None = None
    """The start of a hash, part of a name or family, a verdict, or a run's number."""
    verdict: str | None = None
    state: str | None = None
    label: str | None = None
    """`none` finds samples that have none."""
    family: str | None = None
    batch: int | None = None
    sha256: str | None = None


@dataclass
class Found:
    rows: list[Row]
    """Of (run, sample, name). In a batch, names are those that it was given."""
    next: int | None
    """The `before` of the next page."""
    count: int
    """Of matches from this page on. Counting stops one past `MOST_COUNTED`."""


def runs(session: Session, search: Search, limit: int, before: int | None = None) -> Found:
    number = Member.run_id if search.batch else Run.id
    matching = select(number).select_from(Run).where(*_conditions(session, search))
    rows = select(Run, Sample, Member.name if search.batch else Run.name).select_from(Run).join(Sample)
    if search.batch:
        member = (Member.run_id == Run.id) & (Member.batch_id == search.batch)
        matching, rows = matching.join(Member, member), rows.join(Member, member)
    if before:
        matching = matching.where(number < before)
    numbers = session.scalars(matching.order_by(number.desc()).limit(max(limit, MOST_COUNTED) + 1)).all()
    page = session.execute(rows.where(Run.id.in_(numbers[:limit])).order_by(Run.id.desc())).all()
    return Found(list(page), numbers[limit - 1] if numbers[limit:] else None, len(numbers))


def _conditions(session: Session, search: Search) -> list[ColumnElement[bool]]:
    equal = ((Run.verdict, search.verdict), (Run.state, search.state), (Run.sha256, search.sha256))
    conditions = [column == value for column, value in equal if value]
    declared = [Sample.label == (None if search.label == "none" else search.label)] if search.label else []
    if search.family:
        declared.append(Sample.family.in_(_families(session, storable(search.family), whole=True)))
    if declared:
        conditions.append(Run.sha256.in_(select(Sample.sha256).where(*declared)))
    if text := _DEFANGED.sub(r"\1", storable(search.text or "").strip()):
        named, ways = _named(session, text), _other_ways(session, text)
        if not search.batch:  # with one, its members are joined already
            named = Run.id.in_(union_all(select(Member.run_id).where(named), *ways))
        elif ways:
            named |= Run.id.in_(union_all(*ways))
        conditions.append(named)
    return conditions


def _named(session: Session, text: str) -> ColumnElement[bool]:
    # SQLite's LIKE ignores case by itself, but knows that of ASCII letters only.
    spellings = {text.lower()} if text.isascii() else {text, text.lower(), text.upper(), text.title()}
    name = Member.name if session.get_bind().dialect.name == "sqlite" else func.lower(Member.name)
    return or_(*(name.contains(one, autoescape=True) for one in spellings))


def _other_ways(session: Session, text: str) -> list[Select]:
    """Each other way in which `text` can name runs, as a query of its own, which can use its index."""
    lower, ways = text.lower(), []
    of_samples = select(Run.id).join(Sample)
    if families := _families(session, text, whole=False):
        ways.append(of_samples.where(Sample.family.in_(families)))
    if _HASH.fullmatch(lower):
        ways += [
            of_samples.where(starts(column, lower)) for column in (Sample.sha256, Sample.sha1, Sample.md5)
        ]
    if lower in VERDICTS:
        ways.append(select(Run.id).where(Run.verdict == lower))
    if is_number(text):
        ways.append(select(Run.id).where(Run.id == int(text)))
    return [way.correlate(None) for way in ways]


def starts(column: InstrumentedAttribute, digits: str) -> ColumnElement[bool]:
    return and_(column >= digits, column < digits + "g")


def _families(session: Session, text: str, whole: bool) -> list[str]:
    """The declared spellings that stand for this family, or that hold this text."""
    aliases = Aliases(session)
    wanted = aliases.family(text)
    declared = session.scalars(select(Sample.family).where(Sample.family.is_not(None)).distinct())
    return [
        name
        for name in declared
        if name and (aliases.family(name) == wanted or (not whole and text.casefold() in name.casefold()))
    ]
