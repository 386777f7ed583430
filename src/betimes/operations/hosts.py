"""Reading and changing the hosts that a store's webhooks may reach."""

from collections.abc import Callable, Iterable

from betimes.client.client import Client
from betimes.model.errors import InvalidJob
from betimes.operations.writes import InOneTransaction, Write
from betimes.store import Transaction
from betimes.webhooks.addresses import Rule, format_rules
from betimes.webhooks.hosts import ALLOWED, WITHDRAWN, Policy


def read(client: Client) -> Policy:
    return Policy.of(client.store.settings())


def allow(rules: Iterable[Rule]) -> Write[Policy]:
    def change(policy: Policy, rule: Rule) -> Policy:
        policy = policy.without(rule)
        if wider := policy.withdrawal_of(rule):
            raise InvalidJob(
                f"{rule} is part of {wider}, which has been withdrawn; "
                f"first run `betimes hosts forget {wider}`"
            )
        return Policy((*policy.allowed, rule), policy.withdrawn)

    return _update(rules, change)


def withdraw(rules: Iterable[Rule]) -> Write[Policy]:
    def change(policy: Policy, rule: Rule) -> Policy:
        policy = policy.without(rule)
        return Policy(policy.allowed, (*policy.withdrawn, rule))

    return _update(rules, change)


def forget(rules: Iterable[Rule]) -> Write[Policy]:
    def change(policy: Policy, rule: Rule) -> Policy:
        if (changed := policy.without(rule)) == policy:
            raise InvalidJob(f"{rule} is not in the store's list; see `betimes hosts list`")
        return changed

    return _update(rules, change)


def _update(rules: Iterable[Rule], change: Callable[[Policy, Rule], Policy]) -> Write[Policy]:
    def update(tx: Transaction) -> Policy:
        policy = Policy.of({name: tx.setting(name) for name in (ALLOWED, WITHDRAWN)})
        for rule in dict.fromkeys(rules):
            policy = change(policy, rule)
        tx.put_setting(ALLOWED, format_rules(policy.allowed))
        tx.put_setting(WITHDRAWN, format_rules(policy.withdrawn))
        return policy

    return InOneTransaction(update)
