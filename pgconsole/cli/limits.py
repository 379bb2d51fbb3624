"""`pgconsole limits`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

from pgconsole import printable, units
from pgconsole.cli.common import AsJson, Dsn, Yes, confirm, connect, group, print_json, print_table, report

if TYPE_CHECKING:
    from pgconsole.client import Client

app = group("See the busiest keys; reset, block and allow them.")

Target = Annotated[
    str, typer.Argument(help="A key, an address, a network such as 10.1.0.0/16, or '*' for all.")
]
Rate = Annotated[str, typer.Argument(help="Such as 100/minute or '5 per 10s'.")]
Policy = Annotated[str | None, typer.Option(help="Only under this policy.")]
Lasting = Annotated[
    str | None, typer.Option("--for", metavar="DURATION", help="Such as 30m or 7d; else until it is removed.")
]
Reason = Annotated[str, typer.Option(help="Why, for whoever reads the rule later.")]
Search = Annotated[str | None, typer.Option(help="A network, or part of the text.")]
Most = Annotated[int, typer.Option("--limit", "-n", min=1, max=10_000, help="The most rows.")]


@app.command()
def top(
    limit: Most = 20,
    policy: Policy = None,
    search: Search = None,
    subnets: Annotated[bool, typer.Option("--subnets", help="Add up by /24 and /48.")] = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List the busiest keys of the last five minutes."""
    with connect(dsn) as pg:
        read: Any = pg.limits.top_subnets if subnets else pg.limits.top
        found = read(limit, policy=policy, search=search)
    empty = "no hits in the last five minutes"
    if as_json:
        print_json(found)
    elif subnets:
        rows: Any = [(s.subnet, f"{s.keys:,}", f"{s.hits:,}", f"{s.denied:,}", s.rule) for s in found]
        print_table(("subnet", ">keys", ">hits", ">denied", "rule"), rows, empty)
    else:
        rows = [
            (k.key, k.policy, f"{k.hits:,}", f"{k.denied:,}", f"{k.remaining:,}", k.rate, k.rule)
            for k in found
        ]
        print_table(("key", "policy", ">hits", ">denied", ">left", "rate", "rule"), rows, empty)


@app.command()
def hit(
    key: str,
    rate: Rate,
    cost: Annotated[int, typer.Option(help="How much of the quota it takes.")] = 1,
    policy: Annotated[str, typer.Option(help="Policies count apart.")] = "default",
    algorithm: Annotated[
        str, typer.Option(help="token_bucket, fixed_window, sliding_window or sliding_counter.")
    ] = "token_bucket",
    burst: Annotated[
        int | None, typer.Option(help="The size of a token bucket; else the rate's quota.")
    ] = None,
    peek: Annotated[bool, typer.Option("--peek", help="Only look; count nothing.")] = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Count a hit. Exits with 1 if it is denied."""
    with connect(dsn) as pg:
        ask: Any = pg.limits.peek if peek else pg.limits.hit
        decision = ask(key, rate, cost, policy=policy, algorithm=algorithm.replace("-", "_"), burst=burst)
    if decision.rule == "block":
        sentence = "denied: a rule blocks this key; `pgconsole limits rules` lists them"
    elif decision.allowed:
        sentence = f"allowed: {decision.remaining:,} of {decision.capacity:,} left"
    else:
        sentence = f"denied: try again in {units.duration(decision.retry_after)}"
    report(decision, as_json, f"would be {sentence}" if peek else sentence, changed=decision.allowed)


@app.command()
def reset(
    target: Target, policy: Policy = None, yes: Yes = False, as_json: AsJson = False, dsn: Dsn = None
) -> None:
    """Give keys their whole quota back."""
    with connect(dsn) as pg:
        whom = _confirmed(pg, "Reset", target, policy, yes, saves_rule=False)
        count = pg.limits.reset_all(_or_everyone(target), policy=policy)
    sentence = f"reset {units.plural(count, 'counter')} of {whom}" if count else f"no counter for {whom}"
    report({"reset": count}, as_json, sentence, changed=bool(count))


@app.command()
def block(
    target: Target,
    lasting: Lasting = None,
    reason: Reason = "",
    policy: Policy = None,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Deny every hit from a key, an address or a network."""
    ttl = _seconds(lasting)
    with connect(dsn) as pg:
        whom = _confirmed(pg, "Block", target, policy, yes)
        rule = pg.limits.block(_or_everyone(target), policy=policy, ttl=ttl, reason=reason)
    report(rule, as_json, f"blocked {whom} {rule.term}")


@app.command()
def allow(
    target: Target,
    lasting: Lasting = None,
    reason: Reason = "",
    policy: Policy = None,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Let every hit from a key, an address or a network pass."""
    ttl = _seconds(lasting)
    with connect(dsn) as pg:
        whom = _confirmed(pg, "Allow", target, policy, yes)
        rule = pg.limits.allow(_or_everyone(target), policy=policy, ttl=ttl, reason=reason)
    report(rule, as_json, f"allowed {whom} {rule.term}")


@app.command()
def override(
    target: Target,
    rate: Rate,
    lasting: Lasting = None,
    reason: Reason = "",
    policy: Policy = None,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Hold keys to another rate than the application's."""
    from pgconsole.limits.rates import to_rate

    ttl, wanted = _seconds(lasting), to_rate(rate)
    with connect(dsn) as pg:
        whom = _confirmed(pg, f"Set {wanted} for", target, policy, yes)
        rule = pg.limits.override(_or_everyone(target), wanted, policy=policy, ttl=ttl, reason=reason)
    report(rule, as_json, f"held {whom} to {wanted} {rule.term}")


@app.command()
def rules(search: Search = None, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """List the rules in force."""
    with connect(dsn) as pg:
        found = pg.limits.rules(search=search)
    if as_json:
        print_json(found)
        return
    rows = [(_as_typed(r.target), r.policy, r.effect, units.age(r.expires_in), r.reason) for r in found]
    print_table(("target", "policy", "effect", ">ends in", "reason"), rows, "no rules")


@app.command()
def remove(target: Target, policy: Policy = None, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Remove a block, an allowance or another rate."""
    from pgconsole.limits.records import describe_target

    with connect(dsn) as pg:
        removed = pg.limits.remove_rule(_or_everyone(target), policy=policy)
    whom = describe_target(_or_everyone(target), policy)
    missing = f"no rule for exactly {whom}; `pgconsole limits rules` lists them"
    report(
        {"removed": removed}, as_json, f"removed the rule for {whom}" if removed else missing, changed=removed
    )


def _or_everyone(target: str) -> str | None:
    return {"*": None, r"\*": "*"}.get(target, target)


def _as_typed(target: str | None) -> str:
    return r"\*" if target == "*" else target or "*"


def _seconds(lasting: str | None) -> float | None:
    return None if lasting is None else units.parse_duration(lasting)


def _confirmed(
    pg: "Client", verb: str, target: str, policy: str | None, yes: bool, *, saves_rule: bool = True
) -> str:
    """Asks first if the target can cover several keys. Returns it in words."""
    from pgconsole.limits.records import describe_target

    reach = pg.limits.reach(_or_everyone(target), policy=policy)
    whom = f"{describe_target(reach.target, policy)} ({units.plural(reach.keys, 'active key')})"
    if not reach.keys and (doubt := pg.limits.doubt(reach.target, policy)):
        typer.echo(printable.line(f"warning: {doubt}"), err=True)
    for rule in pg.limits.rules(search=reach.target) if saves_rule else ():
        if (rule.target, rule.policy) == (reach.target, policy):
            why = f" ({rule.reason})" if rule.reason else ""
            typer.echo(printable.line(f"this replaces its rule: {rule.effect}{why}"), err=True)
    if reach.several:
        confirm(f"{verb} {whom}?", yes)
    return whom
