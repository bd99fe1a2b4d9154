from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from conductor.keypairs import fingerprint, generate
from hostler.model.errors import Invalid
from hostler.model.keypairs import KeyType
from tests.support.samples.keys import FINGERPRINT, PUBLIC_KEY


def add(client, name="mine", version="2.96", expect=201, **fields):
    body = {"keypair": {"name": name, "public_key": PUBLIC_KEY} | fields}
    return client.post("/os-keypairs", body, version=version, expect=expect)


def names(client, query="", version="2.96"):
    listed = client.get(f"/os-keypairs?{query}", version=version, expect=200).json
    return [each["keypair"]["name"] for each in listed["keypairs"]]


@pytest.mark.parametrize(("version", "made", "gone"), [("2.1", 200, 202), ("2.2", 201, 204)])
def test_the_life_of_an_imported_key(any_api, version, made, gone):
    member, path = any_api.member, "/os-keypairs/my%20key"
    pair = add(member, "my key", version, made).json["keypair"]
    wanted = {"name": "my key", "public_key": PUBLIC_KEY, "fingerprint": FINGERPRINT}
    assert pair == wanted | {"user_id": "member-id"} | ({"type": "ssh"} if made == 201 else {})
    assert member.get(path, version=version).json["keypair"].items() >= pair.items()
    add(member, "my key", expect=409)
    member.delete(path, version=version, expect=gone)
    member.get(path, expect=404)
    member.delete(path, expect=404)


@pytest.mark.parametrize("kind", ["ssh", "x509"])
def test_a_generated_keys_private_half_is_given_once(api, kind):
    body = {"keypair": {"name": "new", "type": kind}}
    assert "public_key" in api.member.post("/os-keypairs", body, version="2.92", expect=400).message
    pair = api.member.post("/os-keypairs", body, version="2.91", expect=201).json["keypair"]
    private = serialization.load_pem_private_key(pair["private_key"].encode(), None)
    text = pair["public_key"].encode()
    if kind == "ssh":
        assert serialization.load_ssh_public_key(text) == private.public_key()
    else:
        assert x509.load_pem_x509_certificate(text).public_key() == private.public_key()
    assert "PRIVATE" not in str(api.member.get("/os-keypairs/new", expect=200).json)


def test_a_key_file_from_windows_reads_like_a_clean_one(api):
    pair = add(api.member, public_key=f"\ufeff{PUBLIC_KEY}\r\n").json["keypair"]
    assert (pair["public_key"], pair["fingerprint"]) == (f"{PUBLIC_KEY}\n", FINGERPRINT)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        *(({"name": name}, "keypair.name") for name in ("", "a/b", " a", "a\n", "a" * 256)),
        ({"name": "a@b.c", "version": "2.91"}, "keypair.name"),
        *(
            ({"public_key": key}, "OpenSSH's format")
            for key in ("", "ssh-rsa", PUBLIC_KEY[:40], f"{PUBLIC_KEY}\nssh-rsa", "# none", "é é")
        ),
        ({"public_key": "-----BEGIN OPENSSH PRIVATE KEY-----"}, "holds a private key"),
        ({"type": "x509"}, "X.509 certificate"),
        ({"type": "ssh", "version": "2.1"}, "keypair.type"),
        ({"user_id": "member-id", "version": "2.9"}, "keypair.user_id"),
    ],
)
def test_a_bad_key_is_refused(api, fields, problem):
    assert problem in add(api.member, expect=400, **fields).message
    assert names(api.member) == []


def test_only_an_admin_reaches_another_users_keys(api):
    add(api.admin, user_id="member-id")
    assert (names(api.member), names(api.reader), names(api.admin)) == (["mine"], [], [])
    assert names(api.admin, "user_id=member-id") == ["mine"]
    assert names(api.admin, "user_id=member-id", "2.9") == []
    add(api.stranger, "theirs", user_id="member-id", expect=403)
    for method, path in (("GET", ""), ("GET", "/mine"), ("DELETE", "/mine")):
        path = f"/os-keypairs{path}?user_id=member-id"
        api.stranger.request(method, path, version="2.10", expect=403)


def test_pages_follow_names(api):
    for name in ("c", "a@b.c", "b"):
        add(api.member, name)
    (link,) = api.member.get("/os-keypairs?limit=2", version="2.35").json["keypairs_links"]
    assert link["href"].endswith("?limit=2&marker=b")
    assert names(api.member, "marker=b") == ["c"]
    assert names(api.member, "limit=1", "2.34") == ["a@b.c", "b", "c"]


def test_racing_creates_never_pass_the_quota(make_api):
    api = make_api(quota={"key_pairs": 2})
    with ThreadPoolExecutor(6) as pool:
        statuses = pool.map(lambda name: add(api.member, name, expect=None).status, "abcdef")
    assert sorted(statuses) == [201] * 2 + [403] * 4
    add(api.stranger)


def test_a_team_shares_one_pair(api):
    second, _ = generate(KeyType.SSH, "ann")
    text = f"# the team\n{PUBLIC_KEY}\n\n{second}\n"
    pair = add(api.member, public_key=text).json["keypair"]
    assert (pair["public_key"], pair["fingerprint"]) == (text, FINGERPRINT)
    with pytest.raises(Invalid, match="key 3 is not"):
        fingerprint(KeyType.SSH, f'{text}command="x" {second}')
