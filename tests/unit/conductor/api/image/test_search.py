"""The database filters, sorts and pages images, and all three give the same answers."""

from urllib.parse import quote

from hostler.ledger import images
from hostler.ledger.records import Records
from hostler.model.images import Image, ImageData
from tests.unit.conductor.api.image.uploads import IMAGES


def add(api, name, size=None, **fields):
    data = size and ImageData(file_id=name, size=size, virtual_size=9, md5=name * 2, sha512="s")
    image = Image(id=name, name=name, project_id="owner", data=data, **fields)
    api.ledger.write(lambda tx: images.add(tx, image))


def test_filters_and_orders_on_every_database(any_api):
    add(any_api, "a", 2**40, created_at=10.7, properties={"os": "Linux", "n": "1%"}, tags=("x",))
    add(any_api, "B", 5, created_at=10.2, properties={"os": "linux"}, tags=('y","x',))
    add(any_api, "c", created_at=11, updated_at=99, properties={'"os': "linux"}, min_disk_gb=3)
    for query, expected in {
        "": "caB",
        "os=linux": "B",
        "n=1%25": "a",
        "tag=x": "a",
        f"tag={quote(',')}": "",
        "size=5": "B",
        f"size_min={2**40}": "a",
        "size_max=5": "B",
        "checksum=aa": "a",
        "os_hash_algo=sha512": "aB",
        "min_disk=3": "c",
        "name=eq:a": "a",
        "name=b": "",
        "visibility=shared": "",
        "protected=true&protected=false": "",
        "created_at=1970-01-01T00:00:10Z": "aB",
        "created_at=neq:1970-01-01T00:00:10Z": "c",
        "updated_at=gt:1970-01-01T00:00:10Z": "c",
        "sort=name:asc": "Bac",
        "sort=size:desc": "aBc",
        "sort=size:asc&marker=c": "Ba",
        "sort=created_at:asc,name:desc": "aBc",
        "marker=a": "B",
    }.items():
        found = any_api.member.get(f"{IMAGES}?owner=owner&{query}", expect=200).json["images"]
        assert "".join(image["name"] for image in found) == expected, query


def test_a_list_loads_only_about_as_many_images_as_it_shows(api, monkeypatch):
    for number in range(100):
        add(api, f"i{number}", properties={"number": str(number)})
    loaded, values = [], Records.values

    def counted(self, rows):
        made = values(self, rows)
        loaded.extend(each for each in made if isinstance(each, Image))
        return made

    monkeypatch.setattr(Records, "values", counted)
    for query, most in {"name=i7": 1, "number=7": 1, "limit=2&sort=name": 16}.items():
        loaded.clear()
        assert api.member.get(f"{IMAGES}?{query}", expect=200).json["images"]
        assert 0 < len(loaded) <= most, query
