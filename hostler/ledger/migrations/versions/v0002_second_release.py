"""From the schema of 0.1.0 to that of 0.2.0."""

from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _forget_releases_of_services()


def _forget_releases_of_services() -> None:
    op.drop_column("processes", "known_schema")
