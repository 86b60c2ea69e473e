"""Opens the database, and brings its schema up to date."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from sqlalchemy import Engine, Insert, create_engine, event, inspect, make_url, text
from sqlalchemy.orm import Session

from db.errors import NewerDatabase
from db.models import Base

MIGRATIONS = Path(__file__).with_name("migrations")
_MIGRATION_LOCK = 0x74726170


class Database:
    def __init__(self, url: str) -> None:
        self.engine = _engine(url)

    @classmethod
    def open(cls, url: str) -> "Database":
        database = cls(url)
        database.migrate()
        return database

    @contextmanager
    def session(self) -> Iterator[Session]:
        """One transaction. Rows stay readable after it."""
        with Session(self.engine, expire_on_commit=False) as session, session.begin():
            yield session

    def migrate(self) -> None:
        revisions = sorted(
            path.name.partition("_")[0] for path in (MIGRATIONS / "versions").glob("[0-9]*.py")
        )
        with self.engine.connect() as connection:
            known = inspect(connection).has_table("alembic_version")
            current = connection.scalar(text("SELECT version_num FROM alembic_version")) if known else None
        if current == revisions[-1]:
            return  # without importing Alembic, which would double the time of a short command
        if current and current not in revisions:
            raise NewerDatabase("The database was written by a newer trapline. Upgrade this one.")
        from alembic import command
        from alembic.config import Config

        with self.engine.begin() as connection:
            is_sqlite = connection.dialect.name == "sqlite"
            connection.execute(
                text("BEGIN IMMEDIATE" if is_sqlite else f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            )
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")


def insert_new(session: Session, table: type[Base]) -> Insert:
    """An insert that passes over rows whose key is taken."""
    dialect = import_module(f"sqlalchemy.dialects.{session.get_bind().dialect.name}")
    return dialect.insert(table).on_conflict_do_nothing()


def _engine(address: str) -> Engine:
    url = make_url(address)
    if url.get_backend_name() != "sqlite":
        # Without these, a server that vanishes would hold its clients for as long as TCP lets it.
        limits = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 30}
        return create_engine(
            url.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args=limits
        )
    engine = create_engine(url, connect_args={"timeout": 60})

    @event.listens_for(engine, "connect")
    def configure(connection: Any, _: Any) -> None:
        if connection.execute("PRAGMA journal_mode").fetchone() != ("wal",):
            # SQLite doesn't wait its turn to change the journal mode.
            with Path(f"{url.database}.lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                connection.execute("PRAGMA journal_mode=WAL")
        connection.execute("PRAGMA foreign_keys=ON")

    return engine
