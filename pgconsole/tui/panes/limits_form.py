"""The form that saves a limiter rule, and says first what it would reach."""

from collections.abc import Sequence

from pgconsole import units
from pgconsole.errors import InvalidInput
from pgconsole.limits.rates import to_rate
from pgconsole.limits.records import Action, Rule, describe_target
from pgconsole.tui.dialogs import Field, Form, Values
from pgconsole.tui.pane import Pane
from pgconsole.tui.text import Line, Span, muted, strong

_EVERYONE = "*"
_VERBS: dict[Action, str] = {"block": "Block", "allow": "Allow", "rate": "Set the rate"}
_LISTED = 4


def rule_label(action: Action | None, rate: str = "other rate") -> Span:
    labels = {
        "block": Span("✗ blocked", "bad"),
        "allow": Span("✓ allowed", "good"),
        "rate": Span(rate, "warn"),
    }
    return labels[action] if action else Span("")


async def ask_for_rule(
    pane: Pane,
    action: Action,
    chosen: Sequence[str | None],
    *,
    rate: str = "",
    policy: str | None = None,
    policies: Sequence[str] = (),
    lasting: str = "1h",
    reason: str = "",
) -> None:
    """One chosen target, or none, can be edited; several get the same rule each."""
    limits, several = pane.pg.limits, len(chosen) > 1

    def targets(values: Values) -> Sequence[str | None]:
        # A stored key stands for itself, even one that is named *.
        if several or values["target"] in chosen:
            return chosen
        if not (typed := values["target"].strip()):
            raise InvalidInput("name a key, an address or a network")
        return [None if typed == _EVERYONE else typed]

    async def preview(values: Values) -> list[Line]:
        reaches = [await limits.reach(target, policy=values["policy"] or None) for target in targets(values)]
        keys, hits = sum(reach.keys for reach in reaches), sum(reach.hits for reach in reaches)
        figures = f", with {units.plural(hits, 'hit')} in the last 5 minutes"
        wide = [describe_target(reach.target, None) for reach in reaches if reach.several]
        doubt = None if keys else await limits.doubt(reaches[0].target, values["policy"] or None)
        return [
            *([Span(f"! {doubt}", "warn")] if doubt else []),
            ["Reaches ", strong(units.plural(keys, "active key")), muted(figures)],
            *([Span(f"! Covers the whole of {', '.join(wide)}", "warn")] if wide else []),
        ]

    async def save(values: Values) -> list[Rule]:
        ttl = units.parse_duration(values["for"]) if values["for"].strip() else None
        under, why = values["policy"] or None, values["reason"]
        if action == "rate":
            wanted = to_rate(values["rate"])
            return [
                await limits.override(t, wanted, policy=under, ttl=ttl, reason=why) for t in targets(values)
            ]
        apply = limits.block if action == "block" else limits.allow
        return [await apply(target, policy=under, ttl=ttl, reason=why) for target in targets(values)]

    first = (chosen[0] or _EVERYONE) if chosen else ""
    fields = [
        *([] if several else [Field("target", first, "a key, an address, a network, or * for all")]),
        *([Field("rate", rate, "10/minute")] if action == "rate" else []),
        Field("for", lasting, "until it is removed", ("15m", "1h", "1d", "7d", "")),
        Field("policy", policy or "", "every policy", (*policies, "")),
        Field("reason", reason, "for whoever reads the rule later"),
    ]
    verb = _VERBS[action]
    title = f"{verb}: {units.plural(len(chosen), 'target')}" if several else verb
    form = Form(title, fields, verb, save, intro=listing(chosen) if several else (), preview=preview)
    if rules := await pane.ask(form):
        whom = (
            units.plural(len(rules), "target")
            if several
            else describe_target(rules[0].target, rules[0].policy)
        )
        pane.say(f"saved the rule: {rules[0].effect} for {whom}, {rules[0].term}")


def listing(targets: Sequence[str | None]) -> list[Line]:
    """The first few, for a question about them all."""
    rest = len(targets) - _LISTED
    return [
        *(describe_target(t, None) for t in targets[:_LISTED]),
        *([muted(f"and {rest:,} more")] if rest > 0 else []),
    ]
