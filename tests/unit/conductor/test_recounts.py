from hostler.model.guests import Power, PowerReport, ResyncReport
from tests.support.conductors import Bench

DHCP = "33333333-9999-4999-8999-999999999999"


def test_a_recount_names_ghosts_missing_rows_and_wrong_powers(any_ledger):
    bench = Bench(any_ledger)
    right, wrong = bench.place("a"), bench.place("a")
    bench.finish(right)
    bench.finish(wrong)
    bench.endpoint.report_power("b", PowerReport("ghost", Power.RUNNING, 0))
    tallies = [
        ResyncReport("a", {right.id: Power.RUNNING, wrong.id: Power.OFF}),
        ResyncReport("b", {"unheard-of": Power.RUNNING}),
        ResyncReport("c"),
    ]
    assert bench.endpoint.resync(tallies) == {"a": [wrong.id], "b": ["ghost", "unheard-of"]}


def test_a_recount_compares_only_addresses_that_would_be_believed(ledger):
    bench = Bench(ledger, **{"network.dhcp": {"id": DHCP}})
    server = bench.place("a", networks=(DHCP,))
    bench.finish(server)
    leased, noise = (server.nics[0].mac, "192.0.2.7"), ("other", "192.0.2.8")

    def differs(*pairs):
        addresses = {server.id: pairs} if pairs else {}
        return bool(
            bench.endpoint.resync([ResyncReport("a", {server.id: Power.RUNNING}, addresses)])
        )

    assert (differs(), differs(noise), differs(leased)) == (False, False, True)
    bench.endpoint.report_power("a", PowerReport(server.id, Power.RUNNING, 1, (leased,)))
    assert (differs(), differs(leased, noise)) == (True, False)
