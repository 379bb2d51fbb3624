"""`pg.plans`: explains SQL that a person typed, without letting it change anything."""

import math
import re
from typing import Any

import psycopg

from pgconsole import units
from pgconsole.db.api import Api, R, operation
from pgconsole.db.failures import describe
from pgconsole.db.work import Session, Statement, Steps, nothing, scalar
from pgconsole.errors import InvalidInput, PermissionDenied, Timeout, Unavailable
from pgconsole.plans.model import Plan
from pgconsole.plans.reading import ANALYZE, PLAN_ONLY, read_plan
from pgconsole.plans.tree import grow

LONGEST_STATEMENT = 1_000_000
_LONGEST_TIMEOUT_MS = 2**31 - 1
_PASTED_EXPLAIN = re.compile(
    r"\A\s*explain\b\s*(\((?!\s*(?:\(|select\b|with\b|values\b|table\b))[\w\s,']*\)|(?:(?:analy[sz]e|verbose)\b\s*)*)",
    re.IGNORECASE,
)


class Plans(Api[R]):
    """`pg.plans`."""

    @operation
    def explain(self, sql: str, *, analyze: bool = False, timeout: units.Duration = 10) -> Session[Plan]:
        """The plan of one statement, with what is wrong with it.

        With `analyze` the statement also runs: read-only, on a connection of its own, for at most `timeout`.
        One that writes, locks rows or may have side effects is still only planned; `not_run_because` says so.
        """
        seconds = units.to_seconds(timeout, "timeout")
        if not seconds:
            raise InvalidInput("timeout must be more than 0")
        statement = _PASTED_EXPLAIN.sub("", sql).strip().rstrip("; \t\r\n")
        if not statement:
            raise InvalidInput("there is no statement to explain")
        if len(statement) > LONGEST_STATEMENT:
            raise InvalidInput(f"the statement is longer than {LONGEST_STATEMENT:,} characters")
        if "\0" in statement:
            raise InvalidInput("the statement holds a NUL character")
        return Session(_explain(statement, analyze, seconds), throwaway=True)


def _explain(sql: str, analyze: bool, seconds: float) -> Steps[Plan]:
    yield _command("BEGIN READ ONLY")
    yield _command(f"SET LOCAL statement_timeout = {min(math.ceil(seconds * 1000), _LONGEST_TIMEOUT_MS)}")
    try:
        volatile = yield from _side_effects(sql)
        raw = yield from _ask(PLAN_ONLY + sql)
        reason = (yield from _why_not_run(sql, raw, volatile)) if analyze else None
        if analyze and not reason:
            raw = yield from _ask(ANALYZE + sql)
    except Timeout:
        raise Timeout(
            f"stopped after {units.duration(seconds)}; allow a longer timeout"
            + (", or only plan the statement" if analyze else ", or look for a lock on its tables")
        ) from None
    yield _command("ROLLBACK")
    return (yield from read_plan(raw, sql, not_run_because=reason))


def _command(sql: str) -> Statement[None]:
    return Statement(sql, (), nothing, prepare=False)


def _side_effects(sql: str) -> Steps[list[str]]:
    found = yield from Statement(
        "SELECT * FROM pgconsole.side_effects($1::text)", (sql,), list, prepare=False
    )
    for function, hidden_in in found:
        if hidden_in:
            raise InvalidInput(
                f"even planning this could run {function}(), through {hidden_in}(); declare that VOLATILE"
            )
    return [function for function, _ in found]


def _ask(explain: str) -> Steps[Any]:
    """Statements travel by the extended protocol, under which the server refuses a second one."""
    try:
        raw = yield from Statement(explain, (), scalar, prepare=False)
    except PermissionDenied as error:
        raise PermissionDenied(str(error).partition("; the schema's owner")[0]) from None
    except Unavailable as error:
        if "bind message" in str(error):
            raise InvalidInput(
                "the statement has parameters such as $1; write values in their place"
            ) from None
        raise
    except psycopg.ProgrammingError as error:
        if "multiple commands" in str(error):
            raise InvalidInput("that is several statements; explain one at a time") from None
        at_first_word = error.diag.statement_position == str(len(PLAN_ONLY) + 1)
        only = "; only a query, INSERT, UPDATE, DELETE or MERGE has a plan" if at_first_word else ""
        raise InvalidInput(describe(error) + only) from None
    if not raw or not isinstance(raw[0], dict):
        raise InvalidInput("PostgreSQL makes no plan for this statement")
    return raw


def _why_not_run(sql: str, raw: Any, volatile: list[str]) -> Steps[str | None]:
    kinds = {branch.type for branch in grow(raw[0]["Plan"]).walk()}
    if "LockRows" in kinds and "ModifyTable" not in kinds:
        return "it locks rows"
    try:
        # CREATE TABLE AS and SELECT INTO have the plan of a plain query, but no cursor can be opened on them.
        yield _command(f"EXPLAIN DECLARE probe NO SCROLL CURSOR FOR {sql}")
    except (psycopg.ProgrammingError, psycopg.NotSupportedError):
        return "it writes"
    if volatile:
        return f"it may call {volatile[0]}(), which is VOLATILE and so may have side effects"
    if re.search(r'u&"', sql, re.IGNORECASE):
        return "it spells a name with Unicode escapes, which could hide a function with side effects"
    return None
