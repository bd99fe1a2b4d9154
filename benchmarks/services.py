"""A database or virtual host of a benchmark's own, on the servers that the tests use."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import pytest

from benchmarks.figures import CannotMeasure
from tests.support import services

Kind = Literal["postgresql", "mariadb", "rabbitmq"]

_PRIVATE = {
    "postgresql": services.postgresql_database,
    "mariadb": services.mariadb_database,
    "rabbitmq": services.rabbitmq_url,
}


@contextmanager
def private(kind: Kind) -> Iterator[str]:
    """Yields its URL."""
    try:
        with _PRIVATE[kind]() as url:
            yield url
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        raise CannotMeasure(missing.msg) from None
