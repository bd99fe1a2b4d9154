"""From the schema of 0.1.0 to that of 0.2.0."""

import sqlalchemy as sa
from alembic import op
from sqlalchemy.dialects import mysql

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _forget_releases_of_services()
    _index_images()
    _share_metadata()


def _forget_releases_of_services() -> None:
    op.drop_column("processes", "known_schema")


def _index_images() -> None:
    op.create_index("ix_images_name", "images", ["name"])
    op.create_index("ix_images_project_id", "images", ["project_id"])
    op.create_index("ix_images_created_at_id", "images", ["created_at", "id"])


def _share_metadata() -> None:
    long_text = sa.Text().with_variant(mysql.LONGTEXT(), "mysql", "mariadb")
    op.create_table(
        "shared_metadata",
        sa.Column("reservation_id", sa.String(64), primary_key=True),
        sa.Column("metadata", long_text, nullable=False),
        mysql_engine="InnoDB",
        mysql_charset="utf8mb4",
        mysql_collate="utf8mb4_nopad_bin",
    )
