"""Who may do what."""

from collections.abc import Mapping
from functools import lru_cache

from oslo_config import cfg
from oslo_policy import policy

from conductor import policy as conductor_policy
from hostler.model.identity import Caller


class Policy:
    def __init__(self, overrides: Mapping[str, str]) -> None:
        checks = policy.Rules.from_dict({**conductor_policy.DEFAULTS, **overrides})
        self._enforcer = policy.Enforcer(cfg.ConfigOpts(), rules=checks, use_conf=False)
        # The key holds all that a rule can read, so a decision never goes stale.
        self._decide = lru_cache(maxsize=50_000)(self._decide_afresh)

    def allows(self, caller: Caller, rule: str, project_id: str, user_id: str) -> bool:
        """Whether the caller may apply the rule to a thing of this project and user."""
        return self._decide(
            rule, caller.roles, caller.project_id, caller.user_id, project_id, user_id
        )

    def _decide_afresh(
        self,
        rule: str,
        roles: frozenset[str],
        project_id: str,
        user_id: str,
        target_project_id: str,
        target_user_id: str,
    ) -> bool:
        if rule not in conductor_policy.DEFAULTS:
            raise LookupError(f"there is no policy rule {rule}")
        target = {"project_id": target_project_id, "user_id": target_user_id}
        credentials = {"roles": sorted(roles), "project_id": project_id, "user_id": user_id}
        return bool(self._enforcer.enforce(rule, target, credentials))
