"""Says in words what is wrong with a trap."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from trapwatch_core.protocol.messages import RuleState
from trapwatch_hub.summary import Finding, Summary, subject_of
from trapwatch_hub.wording import ago, day, plural

SILENCE = timedelta(minutes=15)  # a live trap reports every minute
_UNSEEN = timedelta(days=2)
_UNSEEN_CARDS = timedelta(days=10)
_RAISED = {
    "count": "{0}: {1.count} in {1.window}{2}, threshold {1.threshold}",
    "first": "{0}: {1.count} caught this season{2}",
    "ratio": "{0}: {1.count} in {1.window}{2}, with too few beneficials",
    "unknown-surge": "{0}: {1.count} in {1.window}{2}, more than usual",
}
_SERVICE = {
    "liner-full": "The liner is full",
    "liner-due": "The liner is due for a change",
    "lure-due": "The lure is due for a change",
    "disk-low": "Its disk is nearly full",
    "ledger-lost": "It lost its records, so what was on the liner may be counted twice",
}


def allowed_silence(summary: Summary) -> timedelta:
    """A trap that is run when there are new photos is not offline in between."""
    usual = (summary.state and summary.state.quiet_seconds) or 0
    return max(SILENCE, timedelta(seconds=1.5 * min(usual, 1e7)))


def standing_of(summary: Summary, rule: RuleState, now: datetime) -> str:
    """A rule's count against its threshold, with the date if its window ended a while ago."""
    seen = summary.last_seen
    until = f" to {day(seen.astimezone(summary.zone))}" if seen and now - seen > timedelta(days=1) else ""
    return _RAISED[rule.type if rule.raised else "count"].format(subject_of(rule), rule, until)


def findings_of(summary: Summary, now: datetime) -> Iterator[Finding]:
    for rule in summary.raised:
        yield Finding("over threshold", standing_of(summary, rule, now))
    over = {rule.label for rule in summary.raised if rule.type == "count"}
    for label in sorted(set(summary.rising) - over):
        yield Finding("rising", f"{label} is caught faster than the week before")

    state, silence = summary.state, allowed_silence(summary)
    health = state.health if state else None
    has_signed_off = summary.row.online is False and not (state and state.quiet_seconds)
    if offline := has_signed_off or now - summary.row.last_heard > silence:
        heard = f"Last heard {ago(summary.row.last_heard, now)}"
        last_frame = health and health.last_frame
        yield Finding("offline", f"Offline, last photo {ago(last_frame, now)}" if last_frame else heard)
    unseen = max(_UNSEEN_CARDS if state and state.mode == "cards" else _UNSEEN, silence)
    if health and health.blind:
        yield Finding("blind", f"Cannot see: {health.blind}")
    elif "blind" in summary.service:
        yield Finding("blind", "Cannot see")
    elif health and not offline and health.last_seen and now - health.last_seen > unseen:
        yield Finding("blind", f"Its last usable photo is from {ago(health.last_seen, now)}")
    if summary.missing:
        yield Finding("blind", f"Counts may be low: waiting for {plural(summary.missing, 'message')}")
    if summary.namesakes:
        hosts = " and ".join(f"{row.host} ({ago(row.last_heard, now)})" for row in summary.namesakes)
        yield Finding("blind", f"The id '{summary.name}' is used by {hosts}: give each trap its own")
    for rule_name in summary.service:
        if rule_name != "blind":
            yield Finding("service due", _SERVICE.get(rule_name, rule_name))
    for refusal in health.delivery if health else ():
        is_sentence = refusal.startswith("the broker")
        yield Finding("service due", f"T{refusal[1:]}" if is_sentence else f"The broker refuses {refusal}")
    if health and health.rules_problem:
        yield Finding("service due", f"In its settings file, {health.rules_problem}")
