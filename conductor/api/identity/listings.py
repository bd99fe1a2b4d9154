"""Keystone's lists: filtered, and whole unless a page is asked for."""

from conductor.api import paging
from conductor.api.call import Call, Json
from conductor.api.identity import views

FILTERS = ("name", "domain_id", "enabled", *paging.PARAMETERS)


def filtered(call: Call, key: str, items: list[Json]) -> Json:
    for name in ("name", "domain_id", "enabled"):
        wanted = call.query.flag(name) if name == "enabled" else call.query.text(name)
        if wanted is not None:
            items = [item for item in items if item[name] == wanted]
    if not any(name in call.query for name in paging.PARAMETERS):
        return views.listing(call, key, items)
    page = list(paging.page_of(call, items, lambda item: item["id"]))
    body = views.listing(call, key, page)
    if page and page[-1] is not items[-1]:
        body["links"]["next"] = paging.next_url(call, page[-1]["id"])
    return body
