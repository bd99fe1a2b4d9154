ID = "abcdef12-1111-4111-8111-111111111111"


def test_declared_networks_are_looked_up_until_2_35(make_api):
    reader = make_api(**{"network.lan": {"id": ID}}).reader
    (network,) = reader.get("/os-networks").json["networks"]
    assert (network["id"], network["label"], network["cidr"]) == (ID, "lan", None)
    assert reader.get(f"/os-networks/{ID}", version="2.35").json == {"network": network}
    reader.get("/os-networks/lan", expect=404)
    reader.get("/os-networks", version="2.36", expect=404)
