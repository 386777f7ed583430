"""What a history holds, in figures."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from soak.history import Event


def lines(events: Sequence[Event]) -> Iterator[str]:
    faults = Counter(event["fault"] for event in events if event["kind"] == "fault")
    yield f"  {faults.total():,} faults"
    for name, count in sorted(faults.items()):
        yield f"  {count:9,}  {name}"
    calls: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for event in events:
        if event["kind"] == "enqueue":
            where = " in a lane" if event["lane"] else ""
            where += f", if_exists={event['if_exists']}" if event["if_exists"] else ""
            calls[f"enqueue {event['task']}{where}"][event["outcome"]] += 1
        elif event["kind"] in ("control", "hit", "hold", "release"):
            calls[event.get("verb", event["kind"])][event["outcome"]] += 1
        elif event["kind"] == "bulk":
            calls[f"{event['verb']}_all"][event["outcome"]] += 1
        elif event["kind"] == "intrusion":
            calls["request with no right"][f"status {event['status']}"] += 1
    yield f"  {sum(each.total() for each in calls.values()):,} operations"
    for name, outcomes in sorted(calls.items()):
        detail = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
        yield f"  {outcomes.total():9,}  {name}: {detail}"
    kinds = Counter(event["kind"] for event in events)
    yield (
        f"  {kinds['begin']:,} runs began, {kinds['begin'] - kinds['end']:,} of them did not end, "
        f"and {kinds['delivery']:,} webhooks arrived"
    )
    ticks = {e["name"] for e in events if e["kind"] == "begin" and "@" in e["name"]}
    yield f"  {len(ticks):,} cron ticks began"
    if kinds["written"]:
        size = max((event["size"] for event in events if event["kind"] == "log"), default=0)
        yield f"  the application wrote {kinds['written']:,} rows; the log reached {size >> 20} MiB"
    if failovers := [event for event in events if event["kind"] == "failover"]:
        gone, changed = (sum(len(each[of]) for each in failovers) for of in ("gone", "changed"))
        yield f"  failovers lost {gone:,} jobs, and the last changes of {changed - gone:,} more"
