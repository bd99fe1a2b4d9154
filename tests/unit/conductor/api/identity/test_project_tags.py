"""The tags of projects."""

from conductor.identity.project_tags import MOST_TAGS
from tests.support.accounts import V3
from tests.support.api import OTHER_PROJECT, PROJECT

TAGS = f"{V3}/projects/{PROJECT}/tags"


def test_tags_are_set_whole_or_one_by_one(any_api):
    admin = any_api.admin
    assert admin.put(TAGS, {"tags": ["b", "a", "b"]}, expect=200).json == {"tags": ["a", "b"]}
    for _ in range(2):
        assert admin.put(f"{TAGS}/é x", expect=201).headers["location"].endswith("/%C3%A9%20x")
    admin.delete(f"{TAGS}/a", expect=204)
    admin.delete(f"{TAGS}/a", expect=404)
    admin.get(f"{TAGS}/B", expect=404)
    renamed = admin.patch(f"{V3}/projects/{PROJECT}", {"project": {"name": "lab"}}).json
    assert renamed["project"]["tags"] == any_api.reader.get(TAGS).json["tags"] == ["b", "é x"]
    admin.delete(TAGS, expect=204)
    assert admin.get(TAGS).json == {"tags": []}


def test_bad_tags_and_too_many_are_refused(api):
    for tag in "a,b", "a" * 256:
        api.admin.put(f"{TAGS}/{tag}", expect=400)
        api.admin.put(TAGS, {"tags": [tag]}, expect=400)
    api.admin.put(TAGS, {"tags": [str(n) for n in range(MOST_TAGS)]}, expect=200)
    assert "at most" in api.admin.put(f"{TAGS}/more", expect=400).message


def test_lists_are_filtered_by_tags(api):
    api.admin.post(f"{V3}/projects", {"project": {"name": "both", "tags": ["a", "b"]}}, expect=201)
    api.admin.patch(f"{V3}/projects/{OTHER_PROJECT}", {"project": {"tags": ["a"]}}, expect=200)
    for query, expected in {
        "tags=a,b": "both",
        "tags-any=a,b": "both other",
        "not-tags=a,b": "admin demo other",
        "not-tags-any=a,b": "admin demo",
        "tags=a&not-tags=b": "other",
        "tags=a&limit=1": "both",
    }.items():
        listed = api.admin.get(f"{V3}/projects?{query}", expect=200).json["projects"]
        assert [each["name"] for each in listed] == expected.split(), query
