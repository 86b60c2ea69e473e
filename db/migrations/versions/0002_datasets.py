"""Extracts, splits, family aliases, datasets, models and nights."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

ALIASES = {
    "sodinokibi": "revil sodin",
    "wannacry": "wannacrypt wannacryptor wanacrypt0r wcry",
    "blackcat": "alphv noberus",
    "netwalker": "mailto",
    "dharma": "crysis",
    "stop": "djvu stopdjvu",
    "shade": "troldesh",
    "ransomexx": "defray777",
    "clop": "cl0p",
    "ctb-locker": "critroni",
    "teslacrypt": "tescrypt",
    "cryptowall": "crowti",
    "pysa": "mespinoza",
}


def upgrade() -> None:
    op.create_table(
        "extracts",
        sa.Column("run_id", sa.Integer(), sa.ForeignKey("runs.id"), primary_key=True),
        sa.Column("json", sa.Text(), nullable=False),
    )
    op.create_table(
        "splits",
        sa.Column("sha256", sa.String(64), sa.ForeignKey("samples.sha256"), primary_key=True),
        sa.Column("tlsh", sa.Text()),
        sa.Column("side", sa.Text()),
    )
    aliases = op.create_table(
        "aliases",
        sa.Column("name", sa.Text(), primary_key=True),
        sa.Column("family", sa.Text(), nullable=False),
    )
    op.bulk_insert(
        aliases,
        [{"name": name, "family": family} for family, names in ALIASES.items() for name in names.split()],
    )
    op.create_table(
        "datasets",
        sa.Column("id", sa.Integer(), primary_key=True, autoincrement=False),
        sa.Column("sha256", sa.String(64), nullable=False),
        sa.Column("samples", sa.JSON(), nullable=False),
        sa.Column("created", sa.Double(), nullable=False),
    )
    op.create_table(
        "models",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("detector", sa.Text(), nullable=False),
        sa.Column("group", sa.Text(), nullable=False),
        sa.Column("dataset_id", sa.Integer(), sa.ForeignKey("datasets.id"), nullable=False),
        sa.Column("table_sha256", sa.String(64), nullable=False),
        sa.Column("sha256", sa.String(64), nullable=False),
        sa.Column("held_out", sa.JSON(), nullable=False),
        sa.Column("current", sa.Boolean(), nullable=False, index=True),
        sa.Column("created", sa.Double(), nullable=False),
    )
    op.create_table(
        "nights",
        sa.Column("due", sa.BigInteger(), primary_key=True, autoincrement=False),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Text()),
    )
