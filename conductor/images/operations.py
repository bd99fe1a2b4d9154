"""Images' records."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from msgspec.structs import replace

from conductor.context import Context, find_marker, read, transaction
from conductor.images.store import check_not_shelved, find_image
from conductor.policy import ADMIN, MEMBER, define
from hostler.ledger import images
from hostler.ledger.images import search as image_search
from hostler.ledger.session import Reader
from hostler.model.errors import Conflict, Forbidden, Invalid, NotFound, TooLarge, Unavailable
from hostler.model.images import SIMULATED_ONLY, Image, ImageData, ImageStatus, Visibility
from hostler.model.searches import ImageSearch
from hostler.model.specs import check_property

MOST_PROPERTIES = 128
_OPENING_RULES = {
    Visibility.PUBLIC: define("publicize_image", ADMIN),
    Visibility.COMMUNITY: define("communitize_image", MEMBER),
}


@contextmanager
def search(context: Context, wanted: ImageSearch, marker: str | None) -> Iterator[Iterator[Image]]:
    """They are read only as they are taken."""
    project_id = context.caller.project_id
    wanted = replace(wanted, visible_to=None if sees_all(context) else project_id)
    if all(field != "visibility" for field, _ in wanted.choices):
        wanted.community_of = project_id  # or any project could fill every other's list
    after = find_marker(context, marker, lambda db, id_: image_search.place_of(db, wanted, id_))
    with read(context) as db:
        yield image_search.find(db, wanted, after)


def get(context: Context, image_id: str) -> Image:
    with read(context) as db:
        return _find(context, db, image_id)


def data_of(context: Context, image_id: str) -> ImageData | None:
    image = get(context, image_id)
    if image.status is ImageStatus.DEACTIVATED and not context.is_admin:
        raise Forbidden(f"Image {image.id} is deactivated, so only an admin may download it.")
    return image.data


def create(context: Context, image_id: str, fill: Callable[[Image], Image]) -> Image:
    blank = Image(
        id=image_id,
        name=None,
        project_id=context.caller.project_id,
        public=False,
        sharing=Visibility.SHARED,
        status=ImageStatus.QUEUED,
        disk_format=None,
        container_format=None,
        created_at=context.now,
    )
    image, most = fill(blank), context.conf.images.max_per_project
    _check_edit(context, blank, image)
    with transaction(context) as tx:
        if images.any_ever_added(tx, [image.id]):
            raise Conflict(f"The id {image.id} belongs to an image, or did to a deleted one.")
        if images.count_of_project(tx, image.project_id) >= most:
            raise TooLarge(f"A project may have {most} images ([images] max_per_project).")
        images.add(tx, image)
    return image


def update(context: Context, image_id: str, change: Callable[[Image], Image]) -> Image:
    with transaction(context) as tx:
        image = _find(context, tx, image_id)
        check_not_shelved(image)
        _check_edit(context, image, edited := change(image))
        saved = image if edited == image else images.save(tx, edited)
    if not saved.public and (image.visibility, image.project_id) != (
        saved.visibility,
        saved.project_id,
    ):
        context.manager.servers.cancel_builds(image.id)
    return saved


def set_status(status: ImageStatus, context: Context, image_id: str) -> None:
    with transaction(context) as tx:
        image = _find(context, tx, image_id)
        check_not_shelved(image)
        if image.status not in (ImageStatus.ACTIVE, ImageStatus.DEACTIVATED):
            raise Forbidden(f"Image {image.id} is {image.status}, and has yet to get its data.")
        if image.status is not status:
            images.save(tx, replace(image, status=status))
    if status is ImageStatus.DEACTIVATED:
        context.manager.servers.cancel_builds(image.id)


def delete(context: Context, image_id: str) -> None:
    """Its data stays for as long as a server was made from it."""
    store = context.manager.image_store
    store.make_room_to_delete(get(context, image_id))
    context.manager.delete_image(image_id)
    with suppress(Unavailable):  # it is deleted all the same, and a sweep takes its file
        store.collect(image_id)


def sees_all(context: Context) -> bool:
    """The Image API's rules decide, whichever API was asked."""
    return context.is_admin_for("get_image")


def is_visible(context: Context, image: Image) -> bool:
    return image.is_open_to(context.caller.project_id) or sees_all(context)


def find_visible(context: Context, db: Reader, image_id: str) -> Image:
    image = find_image(db, image_id)
    if not is_visible(context, image):
        raise NotFound(f"Image {image.id} could not be found.")
    return image


def _find(context: Context, db: Reader, image_id: str) -> Image:
    image = find_visible(context, db, image_id)
    context.require(context.rule, image.project_id or "")
    return image


def _check_edit(context: Context, old: Image, new: Image) -> None:
    for key in ("disk_format", "container_format"):
        if getattr(old, key) != getattr(new, key) and old.status is not ImageStatus.QUEUED:
            raise Forbidden(f"An image's {key} can change only while it is queued.")
    if new.visibility is not old.visibility and new.visibility in _OPENING_RULES:
        context.require(_OPENING_RULES[new.visibility], old.project_id or "")
    if new.project_id != old.project_id and not context.is_admin:
        raise Forbidden("Only an admin may give an image to another owner.")
    check_properties(old, new.properties)


def check_properties(image: Image, properties: dict[str, str]) -> None:
    # A snapshot adds its own to those that it inherits, and must still take other edits.
    if len(properties) > max(MOST_PROPERTIES, len(image.properties)):
        raise Invalid(f"An image may have at most {MOST_PROPERTIES} properties.")
    for key, text in properties.items() - image.properties.items():
        if key.startswith("os_glance"):  # tools take these for the service's own word
            raise Forbidden(f"The property {key} is reserved, like all that begin with os_glance.")
        check_property(key, text)
    is_ready = image.status in (ImageStatus.ACTIVE, ImageStatus.DEACTIVATED)
    if is_ready and (image.data is None or image.data.simulated):
        for key, text in (SIMULATED_ONLY.items() & image.properties.items()) - properties.items():
            raise Forbidden(f"Image {image.id} holds no real disk, so its {key} must stay {text}.")
