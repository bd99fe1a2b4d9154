"""The scheduler's calls about leases."""

from hostler.model.leases import Inquiry, Prospect, Served


class Desk:
    def serve(self) -> Served:
        raise NotImplementedError

    def inquire(self, inquiry: Inquiry) -> dict[str, Prospect]:
        raise NotImplementedError
