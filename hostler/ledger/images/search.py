"""Finding images. The database filters and sorts, and only the images that are taken are loaded."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from hostler.ledger import records
from hostler.ledger.images import get_many
from hostler.ledger.schema import images
from hostler.ledger.session import Reader
from hostler.model.images import Image, ImageStatus, MemberStatus, Visibility
from hostler.model.searches import ImageSearch

_IDS_AT_ONCE = 1024
_IMAGES_AT_ONCE = 16  # each may have half a megabyte of properties
_IN_DATA = ("size", "virtual_size", "md5", "sha512")
_TIMES = ("created_at", "updated_at")


def place_of(db: Reader, search: ImageSearch, image_id: str) -> Sequence[Any] | None:
    """Where that image sorts, if it may be seen. One that has been deleted still has its place."""
    values = (value.label(None) for value, _ in _terms(db, search))
    visible = _visible(search.visible_to, None, db.connection.dialect.name)
    return db.execute(sa.select(*values).where(images.c.id == image_id, visible)).first()


def find(db: Reader, search: ImageSearch, after: Sequence[Any] | None = None) -> Iterator[Image]:
    terms = _terms(db, search)
    query = sa.select(*(value.label(None) for value, _ in terms)).where(*_conditions(db, search))
    query, most = query.order_by(*records.order_by(terms)), _IMAGES_AT_ONCE
    while True:
        rest = query if after is None else query.where(records.after(terms, after))
        places = db.execute(rest.limit(most)).all()
        for start in range(0, len(places), _IMAGES_AT_ONCE):
            ids = [place[-1] for place in places[start : start + _IMAGES_AT_ONCE]]
            loaded = get_many(db, ids)
            yield from (image for id_ in ids if (image := loaded.get(id_)) and _fits(image, search))
        if len(places) < most:
            return
        after, most = places[-1], min(4 * most, _IDS_AT_ONCE)


def _fits(image: Image, search: ImageSearch) -> bool:
    """The database sees only packed text, and an image may have changed hands since."""
    return (
        (search.visible_to is None or image.is_open_to(search.visible_to))
        and all(tag in image.tags for tag in search.tags)
        and all(image.properties.get(key) == text for key, text in search.properties)
    )


def _visible(
    project_id: str | None, status: MemberStatus | None, dialect: str
) -> sa.ColumnElement[bool]:
    if project_id is None:
        return sa.true()
    member = f'{_packed(project_id)}:{{"status":"{status or ""}'
    return sa.or_(
        images.c.public,
        images.c.project_id == project_id,
        images.c.sharing == Visibility.COMMUNITY,
        (images.c.sharing == Visibility.SHARED) & records.holds(images.c.members, member, dialect),
    )


def _conditions(db: Reader, search: ImageSearch) -> Iterator[sa.ColumnElement[bool]]:
    dialect = db.connection.dialect.name
    yield images.c.status != ImageStatus.DELETED
    yield _visible(search.visible_to, search.member_status, dialect)
    if search.community_of is not None:
        is_own = images.c.project_id == search.community_of
        yield is_own | images.c.sharing.is_distinct_from(Visibility.COMMUNITY)
    for field, values in search.choices:
        yield _value(field, dialect).in_(values)
    for field, least, beyond, outside in search.ranges:
        value = _value(field, dialect)
        within = sa.and_(
            value >= least if math.isfinite(least) else value.is_not(None),
            value < beyond if math.isfinite(beyond) else sa.true(),
        )
        yield ~within if outside else within
    for tag in search.tags:
        yield records.holds(images.c.tags, _packed(tag), dialect)
    for key, text in search.properties:
        yield records.holds(images.c.properties, f"{_packed(key)}:{_packed(text)}", dialect)


def _packed(text: str) -> str:
    return msgspec.json.encode(text).decode()


def _value(field: str, dialect: str) -> sa.ColumnElement[Any]:
    if field == "visibility":
        unless_public = sa.func.coalesce(sa.type_coerce(images.c.sharing, sa.Text), "private")
        return sa.case((images.c.public, "public"), else_=unless_public)
    if field == "updated_at":
        return sa.func.coalesce(images.c.updated_at, images.c.created_at)
    if field not in _IN_DATA:
        return images.c[field]
    as_json = sa.cast if dialect == "postgresql" else sa.type_coerce
    inside: Any = as_json(images.c.data, sa.JSON)[field]
    found: sa.ColumnElement[Any] = inside.as_float() if "size" in field else inside.as_string()
    return found


def _terms(db: Reader, search: ImageSearch) -> list[records.Term]:
    dialect, terms = db.connection.dialect.name, []
    for number, (field, descending) in enumerate(search.order, 1):
        value = _value(field, dialect)
        if field == "size":
            value = sa.func.coalesce(value, -1)
        elif field in _TIMES:
            if number < len(search.order) - 1:  # the next key orders times that are shown alike
                value = sa.func.floor(value, type_=sa.Double)
        elif field not in ("id", "min_disk_gb", "min_memory_mb"):
            text = sa.func.coalesce(sa.type_coerce(value, sa.Text), "")
            value = records.by_code_point(text, dialect)
        terms.append((value, descending))
    return terms
