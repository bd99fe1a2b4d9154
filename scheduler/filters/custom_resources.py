"""`resources:CUSTOM_X=N`: a host must have that many free, of those that it declares."""

import numpy as np

from scheduler.rules import Filter, Hosts, Ints, Mask, Outlook, Reason, Request, Scores


class CustomResourcesFilter(Filter):
    shape_only = True
    order = 125

    def applies(self, request: Request) -> bool:
        return bool(request.shape.needs.resources)

    def passes(self, hosts: Hosts, request: Request) -> Mask:
        return self.room(hosts, request) > 0

    def room(self, hosts: Hosts, request: Request) -> Ints:
        each = [hosts.custom(name)[0] // need for name, need in request.shape.needs.resources]
        room: Ints = np.minimum.reduce(each)
        return room

    def shortfall(self, hosts: Hosts, request: Request) -> Scores:
        # A host that is only full is nearer than any that is too small.
        total = np.zeros(len(hosts))
        for name, need in request.shape.needs.resources:
            free, declared = hosts.custom(name)
            total += np.where(declared >= need, (1 - free / need).clip(min=0), 3 - declared / need)
        return total

    def reasons(self, host: Hosts, request: Request) -> list[Reason]:
        reasons = []
        for name, need in request.shape.needs.resources:
            free, declared = (int(column[0]) for column in host.custom(name))
            wants = f"{need} of {name}"
            if declared < need:
                code, has = "resource-too-small", f"declares {declared or 'none'}"
                reasons.append(Reason(code, need, declared, Outlook.NEVER, wants, has))
            elif free < need:
                has = f"has {free} free"
                if host.has_bookings(0):
                    has += ", counting what is booked for leases"
                reasons.append(Reason("resource-full", need, free, Outlook.NOT_NOW, wants, has))
        return reasons
