"""Which status an error gets, and how each API words it."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

from hostler.auth.throttle import Throttled
from hostler.model import errors
from hostler.rpc.bus import NoReply
from hostler.runtime.text import one_line

LOG = logging.getLogger(__name__)

ErrorShape = Callable[["HttpError"], dict[str, Any]]

_MOST_MESSAGE_CHARACTERS = 2000  # a message may quote the request
_OVERLOAD_RETRY_SECONDS = 5
_STATUSES = (
    (errors.TooLarge, 413),
    (errors.Invalid, 400),
    (errors.Unauthorized, 401),
    (errors.Forbidden, 403),
    (errors.NotFound, 404),
    (errors.PreconditionFailed, 412),
    (errors.Conflict, 409),
)
_COMPUTE_NAMES = {
    400: "badRequest",
    401: "unauthorized",
    403: "forbidden",
    404: "itemNotFound",
    405: "badMethod",
    409: "conflictingRequest",
    413: "overLimit",
    429: "overLimit",
    501: "notImplemented",
    503: "serviceUnavailable",
}


class HttpError(errors.HostlerError):
    """A refusal that only HTTP has a word for."""

    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or {}

    @property
    def title(self) -> str:
        return HTTPStatus(self.status).phrase


def not_served(feature: str, status: int = 501) -> HttpError:
    return HttpError(status, f"Hostler does not support {feature}.")


@contextmanager
def needing_a_scheduler(message: str) -> Iterator[None]:
    try:
        yield
    except NoReply:
        raise HttpError(503, message, {"Retry-After": "1"}) from None


def no_valid_token(keystone_url: str) -> HttpError:
    challenge = {"WWW-Authenticate": f'Keystone uri="{keystone_url}"'}
    return HttpError(401, "This request needs a valid token in X-Auth-Token.", challenge)


def to_http(error: Exception, request_id: str, over_quota: int = 403) -> HttpError:
    """Causes that are not the caller's go to the log, and the caller gets the request's id."""
    message = str(error)[:_MOST_MESSAGE_CHARACTERS]
    if isinstance(error, HttpError):
        return HttpError(error.status, message, error.headers)
    for kind, status in ((errors.OverQuota, over_quota), *_STATUSES):
        if isinstance(error, kind):
            return HttpError(status, message).named(error.type_name or "")
    if isinstance(error, Throttled):
        seconds = math.ceil(error.seconds)
        return HttpError(429, f"{message} Try again in {seconds} s.", {"Retry-After": str(seconds)})
    if isinstance(error, errors.Overloaded):
        return HttpError(429, message, {"Retry-After": str(_OVERLOAD_RETRY_SECONDS)})
    if isinstance(error, errors.InDoubt):
        LOG.warning("%s is in doubt: %s", request_id, one_line(message))
        return HttpError(  # with no Retry-After, on which a client may repeat it unasked
            503,
            "The database failed as this request was being stored, so it may or may not have "
            f"taken effect. The log gives the cause under {request_id}.",
        )
    if isinstance(error, errors.Recovering):
        return HttpError(503, message, {"Retry-After": str(_OVERLOAD_RETRY_SECONDS)})
    if isinstance(error, errors.Unavailable):
        LOG.warning("%s could not be served: %s", request_id, one_line(message))
        message = f"The service is unavailable for now. The log gives the cause under {request_id}."
        return HttpError(503, message, {"Retry-After": "1"})
    LOG.error("%s failed", request_id, exc_info=error)
    return HttpError(500, f"Hostler failed. The log gives the cause under {request_id}.")


def compute_shape(fault: HttpError) -> dict[str, Any]:
    name = _COMPUTE_NAMES.get(fault.status, "computeFault")
    return {name: {"code": fault.status, "message": str(fault)}}


def identity_shape(fault: HttpError) -> dict[str, Any]:
    return {"error": {"code": fault.status, "title": fault.title, "message": str(fault)}}


def image_shape(fault: HttpError) -> dict[str, Any]:
    return {"code": f"{fault.status} {fault.title}", "title": fault.title, "message": str(fault)}


def network_shape(fault: HttpError) -> dict[str, Any]:
    type_name = fault.type_name or f"HTTP{fault.title.replace(' ', '')}"
    return {"NeutronError": {"type": type_name, "message": str(fault), "detail": ""}}
