"""What asynchronous failovers lost, and so which answers no longer bind the store.

A failover's record has three times. The standby had all that was acknowledged before `began`. The
primary stopped at `down`, and clients could reach the standby from `at`. It names the jobs whose
rows differed between the two servers (`changed`), and those that the standby never had (`gone`).
"""

from collections import defaultdict

from soak.history import Event


class Losses:
    def __init__(self, failovers: list[Event]) -> None:
        self._failovers = failovers
        self._naming: defaultdict[tuple[str, str], list[Event]] = defaultdict(list)
        for failover in failovers:
            for how in ("changed", "gone"):
                for name in failover[how]:
                    self._naming[how, name].append(failover)

    def that_changed(self, name: str) -> list[Event]:
        return self._naming.get(("changed", name), [])

    def that_removed(self, name: str) -> list[Event]:
        return self._naming.get(("gone", name), [])

    def may_touch(self, call: Event) -> bool:
        """Whether a call was under way while some standby was no longer following."""
        return _overlaps(call, self._failovers)

    def revise(self, call: Event) -> Event:
        """A success that was lost counts as a call whose outcome is unknown."""
        if call["kind"] == "hit":
            # Hits are only counted, so there is no row by which to tell.
            failovers = self._failovers
        elif call["kind"] == "enqueue":
            failovers = self.that_removed(call["name"])
        else:
            names = call["names"] if call["kind"] == "bulk" else [call["name"]]
            failovers = [each for name in names for each in self.that_changed(name)]
        is_lost = call["outcome"] == "ok" and _overlaps(call, failovers)
        return call | {"outcome": "unknown"} if is_lost else call


def _overlaps(call: Event, failovers: list[Event]) -> bool:
    return any(each["began"] < call["at"] and call["began"] < each["down"] for each in failovers)
