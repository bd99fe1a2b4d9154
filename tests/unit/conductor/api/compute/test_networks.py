ID = "abcdef12-1111-4111-8111-111111111111"


def test_declared_networks_are_looked_up_until_2_35(make_api):
    reader = make_api(**{"network.lan": {"id": ID}}).reader
    (network,) = reader.get("/os-networks").json["networks"]
    assert (network["id"], network["label"], network["cidr"]) == (ID, "lan", None)
    assert reader.get(f"/os-networks/{ID}", version="2.35").json == {"network": network}
    reader.get("/os-networks/lan", expect=404)
    reader.get("/os-networks", version="2.36", expect=404)


def test_a_project_is_shown_only_the_networks_that_it_may_use(api):
    def create(client, name, **fields):
        body = {"network": {"name": name, **fields}}
        return client.network("POST", "/networks", body)["network"]["id"]

    def labels(client, path):
        return [each["label"] for each in client.get(path).json["networks"]]

    own, foreign = create(api.member, "own"), create(api.stranger, "foreign")
    create(api.admin, "shared", shared=True)
    create(api.admin, "public", **{"router:external": True})
    assert labels(api.reader, "/os-networks") == ["own", "shared", "public"]
    assert labels(api.reader, "/os-tenant-networks") == ["own", "shared"]
    assert labels(api.admin, "/os-networks") == ["shared", "public"]
    shown = api.reader.get(f"/os-tenant-networks/{own}").json
    assert shown == {"network": {"id": own, "label": "own", "cidr": None}}
    for path in "/os-networks", "/os-tenant-networks":
        api.member.get(f"{path}/{foreign}", expect=404)
