"""The hosts that the operator has allowed or withdrawn for a whole store.

A server's own `--allow-host` rules are not here. They travel with each job that it accepts, so that
no server's start changes what another's jobs may reach.
"""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from yarl import URL

from betimes.store import Store
from betimes.webhooks import addresses
from betimes.webhooks.addresses import Address, Rule, parse_rules

FRESH_SECONDS = 0.25

ALLOWED = "allow_hosts"
WITHDRAWN = "withdrawn_hosts"


@dataclass(frozen=True)
class Policy:
    allowed: tuple[Rule, ...] = ()
    withdrawn: tuple[Rule, ...] = ()
    """These override every rule that allows, and apply to public addresses too."""

    @classmethod
    def of(cls, settings: Mapping[str, str | None]) -> "Policy":
        return cls(parse_rules(settings.get(ALLOWED)), parse_rules(settings.get(WITHDRAWN)))

    def refusal(
        self, own: Sequence[Rule], url: URL, candidates: Sequence[Address] | None = None
    ) -> str | None:
        """Why a job with its `own` rules may reach none of `candidates`, if that is so.

        With no candidates, it judges as far as the URL shows without a name look-up.
        """
        host, port = url.raw_host or "", url.port or 0
        if candidates is None:
            candidates = addresses.plain_addresses(host)
        withdrawal = next((rule for rule in self.withdrawn if rule.matches(host, None, port)), None)
        if withdrawal is None and not candidates:
            return None
        for address in candidates:
            if rules := [rule for rule in self.withdrawn if rule.matches(host, address, port)]:
                withdrawal = rules[0]
            elif addresses.may_connect((*own, *self.allowed), host, address, port):
                return None
        where = addresses.host_and_port(url)
        if withdrawal is not None:
            return (
                f"webhooks to {where} have been withdrawn; to undo that, run "
                f"`betimes hosts forget {withdrawal}`"
            )
        return (
            f"{host} is a private address; to allow it, run `betimes hosts allow {where}`, or "
            f"send the job to a server that has --allow-host {where}"
        )

    def withdrawal_of(self, rule: Rule) -> Rule | None:
        """A withdrawal that leaves nothing of what `rule` would allow."""
        return next((each for each in self.withdrawn if each.covers(rule)), None)

    def without(self, rule: Rule) -> "Policy":
        return Policy(_without(self.allowed, rule), _without(self.withdrawn, rule))


class StoredPolicy:
    """A store's policy, cached briefly so that a flood of new jobs costs the store little."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._policy = Policy()
        self._read_at = float("-inf")

    def refusal(self, own: Sequence[Rule], url: URL) -> str | None:
        is_fresh = time.monotonic() - self._read_at < FRESH_SECONDS
        if is_fresh and self._policy.refusal(own, url) is None:
            return None
        # A refusal is never based on the cache, since the host may have been allowed a moment ago.
        self._policy = Policy.of(self._store.settings())
        self._read_at = time.monotonic()
        return self._policy.refusal(own, url)


def _without(rules: tuple[Rule, ...], unwanted: Rule) -> tuple[Rule, ...]:
    return tuple(rule for rule in rules if rule != unwanted)
