"""Works out, from a condition as EXPLAIN prints it, which index would answer it."""

import re
from dataclasses import dataclass

from pgconsole.plans.tables import Table

_NAME = r'(?:[^\W\d][\w$]*|"(?:[^"]|"")+")'
_LITERAL = r"'(?:[^']|'')*'"
_CAST = rf"::{_NAME}(?: varying| precision| with(?:out)? time zone)?(?:\[\])?"
_METHODS = {
    **dict.fromkeys(("=", "<", "<=", ">", ">=", "IS NULL"), ("btree", "")),
    **dict.fromkeys(("@@", "@>", "&&", "?", "?|", "?&", "@?"), ("gin", "")),
    **dict.fromkeys(("~~", "~~*", "~", "~*"), ("gin", " gin_trgm_ops")),
}
_OPERATOR = re.compile(" (" + "|".join(map(re.escape, _METHODS)) + ")(?: |$)")
# Their results depend on the session or the moment, so no index may hold them.
_UNINDEXABLE = re.compile(
    r"\b(?:SubPlan|InitPlan|random|now|clock_timestamp|concat|concat_ws|to_char)\b|\$\d"
)
_MOST_KEYS = 3


@dataclass(frozen=True, slots=True)
class Key:
    expression: str
    method: str = "btree"
    options: str = ""
    equality: bool = False

    def __str__(self) -> str:
        plain = re.fullmatch(_NAME, self.expression)
        return (self.expression if plain else f"({self.expression})") + self.options


def for_condition(condition: str, table: Table) -> list[Key]:
    """The keys of one index that serves as much of the condition as it can. Empty if none would."""
    keys = [key for part in _split(condition, " AND ") if (key := _key(part, table))]
    ordered = sorted(
        dict.fromkeys(key for key in keys if key.method == "btree"), key=lambda k: not k.equality
    )
    # Keys after the first range narrow nothing down.
    useful = sum(key.equality for key in ordered) + 1
    return ordered[: min(useful, _MOST_KEYS)] or keys[:1]


def for_alternatives(condition: str, table: Table) -> list[list[Key]]:
    """For a condition joined by OR, the indexes that its sides lack. Empty unless each side can use one."""
    sides = [for_condition(side, table) for side in _split(condition, " OR ")]
    return [keys for keys in sides if not existing(keys, table)] if all(sides) else []


def for_order(sort_keys: str, table: Table) -> list[Key]:
    keys = []
    for part in _split(sort_keys, ", "):
        order = re.search(r"( DESC)?( NULLS (FIRST|LAST))?$", part)
        assert order
        column = _unwrap(part[: order.start()])
        if column not in table.columns:
            return []
        keys.append(Key(column, options=order[0]))
    return keys


def existing(keys: list[Key], table: Table) -> str | None:
    """The name of an index that starts as this one would."""
    return table.index_keys.get(f"{keys[0].method} {keys[0].expression}")


def create(keys: list[Key], table: Table) -> str:
    method = "" if keys[0].method == "btree" else f" USING {keys[0].method}"
    definition = f"ON {table.name}{method} ({', '.join(map(str, keys))})"
    if table.is_partition:
        return f"CREATE INDEX {definition} -- blocks writes, unless each partition gets it CONCURRENTLY first"
    return f"CREATE INDEX CONCURRENTLY {definition}"


def _key(comparison: str, table: Table) -> Key | None:
    alternatives = _split(comparison, " OR ")
    if len(alternatives) > 1:
        keys = {_key(alternative, table) for alternative in alternatives}
        return keys.pop() if len(keys) == 1 else None
    (comparison,) = alternatives
    found = _OPERATOR.search(_outline(comparison))
    if not found:
        return None
    sides = comparison[: found.start()], comparison[found.end() :]
    own = [side for side in sides if _columns(side, table)]
    if len(own) != 1 or _UNINDEXABLE.search(own[0]) or "SubPlan" in comparison or sides[1].startswith("ALL "):
        return None
    expression = _unwrap(own[0])
    if (cast := re.fullmatch(rf"\(({_NAME})\)::text", expression)) and table.columns[cast[1]] == "varchar":
        expression = cast[1]
    types = {table.columns[column] for column in _columns(expression, table)}
    if expression not in table.columns and ("timestamptz" in types or _names_another_table(expression)):
        return None
    method, options = _METHODS[found[1]]
    if method == "gin" and own[0] is not sides[0] and found[1] != "@@":
        return None
    if method == "gin" and any(name.endswith("range") for name in types):
        method = "gist"
    if found[1] == "@@" and expression in table.columns and types != {"tsvector"}:
        return None
    if re.match(r"to_tsvector\((?!'[^']*'::regconfig)", expression):
        return None
    return Key(expression, method, options, equality=found[1] in ("=", "IS NULL"))


def _names_another_table(expression: str) -> bool:
    return bool(re.search(rf"{_NAME}\.{_NAME}(?![\w(])", re.sub(_LITERAL, "", expression)))


def _columns(expression: str, table: Table) -> list[str]:
    words = re.findall(rf"{_LITERAL}|{_CAST}|{_NAME}\.{_NAME}|{_NAME}\(|({_NAME})", expression)
    return [word for word in words if word in table.columns]


def _outline(text: str) -> str:
    """The text with whatever is quoted or inside brackets blanked out."""
    text = re.sub(rf'{_LITERAL}|"[^"]*"', lambda found: "_" * len(found[0]), text)
    depth, outline = 0, []
    for character in text:
        depth -= character in ")]"
        outline.append("_" if depth else character)
        depth += character in "(["
    return "".join(outline)


def _unwrap(text: str) -> str:
    while re.fullmatch(r"\(_*\)", _outline(text)):
        text = text[1:-1]
    return text


def _split(text: str, separator: str) -> list[str]:
    text = _unwrap(text)
    parts, start = [], 0
    for piece in _outline(text).split(separator):
        parts.append(text[start : start + len(piece)])
        start += len(piece) + len(separator)
    return parts
