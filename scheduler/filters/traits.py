"""A host must have every trait that is required, and none that is forbidden."""

from scheduler.rules import Filter, Hosts, Mask, Outlook, Reason, Request, Scores


class TraitsFilter(Filter):
    shape_only = True
    order = 45

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.traits or request.shape.needs.forbidden_traits)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return hosts.traits().test(lambda traits: not _wrong(traits, request))

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        return hosts.traits().number(lambda traits: len(_wrong(traits, request)))

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        traits = host.traits()[0]
        return [_reason(trait, trait in traits) for trait in _wrong(traits, request)]


def _wrong(traits: frozenset[str], request: Request) -> list[str]:
    needs = request.shape.needs
    missing = [trait for trait in needs.traits if trait not in traits]
    return missing + [trait for trait in needs.forbidden_traits if trait in traits]


def _reason(trait: str, present: bool) -> Reason:
    if present:
        wants = f"a host without the trait {trait}"
        return Reason("trait-forbidden", f"no {trait}", trait, Outlook.NEVER, wants, "has it")
    return Reason("trait-missing", trait, "none", Outlook.NEVER, f"the trait {trait}", "lacks it")
