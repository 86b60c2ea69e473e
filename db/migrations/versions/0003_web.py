"""Tokens, logins, corrections of labels, webhooks, and what searches need."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.add_column("samples", sa.Column("sha1", sa.String(40)))
    op.add_column("samples", sa.Column("md5", sa.String(32)))
    for columns in (["label", "sha256"], ["family", "sha256"], ["sha1"], ["md5"]):
        op.create_index(f"ix_samples_{columns[0]}", "samples", columns)
    op.add_column("batches", sa.Column("who", sa.Text()))
    op.add_column("runs", sa.Column("withdrawn", sa.Boolean(), nullable=False, server_default=sa.false()))
    op.create_index("ix_runs_outcome", "runs", ["verdict", "state"])
    op.create_table(
        "corrections",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("sha256", sa.String(64), sa.ForeignKey("samples.sha256"), nullable=False, index=True),
        sa.Column("who", sa.Text(), nullable=False),
        sa.Column("why", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("old_label", "old_family", "label", "family")),
        sa.Column("created", sa.Double(), nullable=False),
    )
    op.create_table(
        "webhooks",
        sa.Column("batch_id", sa.Integer(), sa.ForeignKey("batches.id"), primary_key=True),
        sa.Column("url", sa.Text(), nullable=False),
        sa.Column("from_here", sa.Boolean(), nullable=False),
        sa.Column("delivery", sa.Text(), nullable=False),
        sa.Column("due", sa.Double(), index=True),
        sa.Column("attempts", sa.Integer(), nullable=False),
        sa.Column("outcome", sa.Text()),
    )
    op.create_table(
        "tokens",
        sa.Column("id", sa.Integer(), primary_key=True),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("sha256", sa.String(64), nullable=False, index=True),
        sa.Column("created", sa.Double(), nullable=False),
        sa.Column("used", sa.Double()),
        sa.Column("revoked", sa.Double()),
    )
    valid = sa.text("revoked IS NULL")
    op.create_index(
        "ix_tokens_name", "tokens", ["name"], unique=True, sqlite_where=valid, postgresql_where=valid
    )
    op.create_table(
        "logins",
        sa.Column("sha256", sa.String(64), primary_key=True),
        sa.Column("token_id", sa.Integer(), sa.ForeignKey("tokens.id"), nullable=False),
        sa.Column("expires", sa.Double(), nullable=False),
    )
