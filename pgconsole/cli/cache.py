"""`pgconsole cache`."""

import sys
from typing import Annotated

import typer

from pgconsole import units
from pgconsole.cli.common import (
    AsJson,
    Dsn,
    Yes,
    confirm,
    connect,
    group,
    print_json,
    print_table,
    progress_bar,
    report,
)
from pgconsole.errors import Error, NotFound

app = group("See hit ratios; read, write and delete keys.")

Key = Annotated[str, typer.Argument(show_default=False)]
Ttl = Annotated[
    str | None,
    typer.Option(metavar="DURATION", help="How long it lives, such as 90s or 1h; else until evicted."),
]
Since = Annotated[str, typer.Option(metavar="DURATION", help="How far back to look, up to 24h.")]
Namespace = Annotated[str | None, typer.Argument(help="Else all of them.", show_default=False)]
# So that a negative number is a value, not an option.
_TAKES_NUMBERS = {"ignore_unknown_options": True}
_CHANGES = (">sets", ">deletes", ">expiries", ">evictions")


def _seconds(ttl: str | None) -> float | None:
    return None if ttl is None else units.parse_duration(ttl)


@app.command()
def stats(since: Since = "15m", as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Hits, misses and size for each namespace, busiest first."""
    with connect(dsn) as pg:
        namespaces, usage = pg.cache.stats(units.parse_duration(since)), pg.cache.usage()
    if as_json:
        print_json(namespaces)
        return
    print_table(
        ("namespace", ">ratio", ">hits", ">misses", *_CHANGES, ">entries", ">size"),
        [
            (
                n.namespace,
                units.percent(n.hit_ratio),
                *map(units.count, (n.hits, n.misses, n.sets, n.deletes, n.expiries, n.evictions, n.entries)),
                units.size(n.bytes),
            )
            for n in namespaces
        ],
        "the cache is empty, and nothing has read from it lately",
    )
    if namespaces:
        print(f"{units.size(usage.bytes)} of a {units.size(usage.budget)} budget")


@app.command()
def history(
    namespace: Namespace = None, since: Since = "1h", as_json: AsJson = False, dsn: Dsn = None
) -> None:
    """The hit ratio over time, beside what changed the cache."""
    with connect(dsn) as pg:
        periods = pg.cache.history(units.parse_duration(since), namespace)
    if as_json:
        print_json(periods)
        return
    counted = ((p, (p.hits, p.misses, p.sets, p.deletes, p.expiries, p.evictions)) for p in periods)
    print_table(
        ("from (UTC)", ">ratio", ">hits", ">misses", *_CHANGES),
        [
            (f"{period.at:%Y-%m-%d %H:%M:%S}", units.percent(period.hit_ratio), *map(units.count, counts))
            for period, counts in counted
            if any(counts)
        ],
        "nothing happened in that time",
    )


@app.command()
def missed(namespace: Namespace = None, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """A sample of the keys that reads did not find."""
    with connect(dsn) as pg:
        samples = pg.cache.missed(namespace)
    if as_json:
        print_json(samples)
    else:
        rows = [(sample.key, units.age(sample.seconds_ago)) for sample in samples]
        print_table(("key", ">ago"), rows, "no misses in the last hour")


@app.command()
def keys(
    prefix: Annotated[str, typer.Argument(show_default=False)] = "",
    after: Annotated[str, typer.Option(metavar="KEY", help="Start after this key.", show_default=False)] = "",
    limit: Annotated[int, typer.Option(min=1, max=1_000_000)] = 100,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """List the keys that start with a prefix."""
    with connect(dsn) as pg:
        found = pg.cache.browse(prefix, after=after, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    else:
        print_table(
            ("key", "kind", ">size", ">expires in", ">age"),
            [
                (k.key, k.kind, units.size(k.bytes), units.age(k.expires_in), units.age(k.age))
                for k in found[:limit]
            ],
            "no keys match" if prefix or after else "the cache is empty",
        )
    if len(found) > limit:
        print("there are more; raise --limit, or pass the last key as --after", file=sys.stderr)


@app.command()
def get(key: Key, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Print a value: JSON, or bytes as they are (in base64 with --json)."""
    with connect(dsn) as pg:
        found = pg.cache.get_many([key])
    if key not in found:
        raise NotFound(f"cache key {key!r} has no value")
    value = found[key]
    if as_json or not isinstance(value, bytes):
        print_json(value)
    elif sys.stdout.isatty():
        raise Error(
            f"{key!r} holds {units.size(len(value))} of bytes; redirect them to a file, or pass --json"
        )
    else:
        sys.stdout.buffer.write(value)


@app.command("set", context_settings=_TAKES_NUMBERS)
def set_value(
    context: typer.Context,
    key: Key,
    value: Annotated[str | None, typer.Argument(help="JSON, or plain text.", show_default=False)] = None,
    file: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(help="Store this file's bytes instead; - is standard input."),
    ] = None,
    ttl: Ttl = None,
    if_absent: Annotated[bool, typer.Option("--if-absent", help="Leave an existing value alone.")] = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Store a value."""
    from pgconsole.cache.encoding import LARGEST_VALUE, from_typed

    if (value is None) == (file is None) or key.startswith("--") or (value or "").startswith("--"):
        context.fail("give a KEY, and either a VALUE or --file; quote text that starts with -- as JSON.")
    stored = file.read(LARGEST_VALUE + 1) if file else from_typed(value or "")
    with connect(dsn) as pg:
        if if_absent:
            changed = pg.cache.add(key, stored, _seconds(ttl))
        else:
            pg.cache.set(key, stored, _seconds(ttl))
            changed = True
    lifetime = f" for {units.duration(_seconds(ttl))}" if ttl else ""
    sentence = f"set {key}{lifetime}" if changed else f"{key} already has a value"
    report({"key": key, "stored": changed}, as_json, sentence, changed=changed)


@app.command(context_settings=_TAKES_NUMBERS)
def incr(
    key: Key,
    by: Annotated[int, typer.Argument()] = 1,
    ttl: Ttl = None,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Add to a counter and print it. --ttl applies only to a new one."""
    with connect(dsn) as pg:
        total = pg.cache.incr(key, by, _seconds(ttl))
    report(total, as_json, str(total))


@app.command()
def touch(key: Key, ttl: Ttl = None, as_json: AsJson = False, dsn: Dsn = None) -> None:
    """Give a value a new lifetime."""
    with connect(dsn) as pg:
        touched = pg.cache.touch(key, _seconds(ttl))
    outcome = f"expires in {units.duration(_seconds(ttl))}" if ttl else "no longer expires"
    sentence = f"{key} {outcome if touched else 'has no value'}"
    report({"key": key, "touched": touched}, as_json, sentence, changed=touched)


@app.command()
def delete(
    context: typer.Context,
    keys: Annotated[list[str] | None, typer.Argument(show_default=False)] = None,
    prefix: Annotated[str | None, typer.Option(help="Every key that starts with this text.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every key.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
    dsn: Dsn = None,
) -> None:
    """Delete the named keys, those with a prefix, or all."""
    if [bool(keys), bool(prefix), everything].count(True) != 1:
        context.fail("give either keys, or --prefix with some text, or --all.")
    with connect(dsn) as pg:
        if keys:
            deleted = pg.cache.delete_many(keys)
        else:
            if total := pg.cache.count(prefix or ""):
                which = f"starting with {prefix!r}" if prefix else "(the whole cache)"
                confirm(f"Delete {units.plural(total, 'key')} {which}?", yes)
            with progress_bar("deleting") as advance:

                def progress(done: int, _: int | None) -> bool:
                    return advance(done, total)

                deleted = (
                    pg.cache.delete_prefix(prefix, progress=progress)
                    if prefix
                    else pg.cache.clear(progress=progress)
                )
    absent = len(set(keys)) - deleted if keys else 0
    sentence = f"{deleted:,} deleted" + (f", {absent:,} had no value" if absent else "")
    report({"deleted": deleted, "absent": absent}, as_json, sentence, changed=bool(deleted))
