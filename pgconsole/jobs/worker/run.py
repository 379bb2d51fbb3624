"""One run of one job, and how it ended."""

import asyncio
import time
import traceback
from collections.abc import Coroutine
from typing import Any, Literal, TypeAlias

import msgspec

from pgconsole import units
from pgconsole.db.values import from_json, to_json
from pgconsole.errors import Error, InvalidInput
from pgconsole.jobs.context import Fail, Snooze
from pgconsole.jobs.enqueue import LARGEST_PAYLOAD, within
from pgconsole.jobs.worker import stacks

StopReason: TypeAlias = Literal["cancelled", "superseded", "timeout", "shutdown"]
_LONGEST_MESSAGE, _LONGEST_TRACEBACK = 2_000, 16_000


class Ending(msgspec.Struct, omit_defaults=True):
    """Any end but success, as pgconsole.end_runs takes it."""

    id: int
    fence: int
    outcome: Literal["failed", "fatal", "snoozed", "released", "cancelled"]
    delay: float = 0
    type: str = ""
    message: str = ""
    traceback: str = ""


class UnstorableResult(Fail):
    """The task did its work, so another attempt would only repeat it."""


class Run(msgspec.Struct, eq=False):
    """Begins with the columns of a claim. It is also what `current_job()` returns."""

    id: int
    fence: int
    attempt: int
    max_attempts: int
    queue: str
    task: str
    payload_json: str
    timeout: float | None

    started: float | None = None
    thread: int | None = None
    coroutine: Coroutine[Any, Any, None] | None = None
    future: asyncio.Task[None] | None = None
    connection: Any = None
    progress_json: str | None = None

    stop_reason: StopReason | None = None
    stop_asked: float = 0
    stop_noticed: bool = False
    stack_at_timeout: str = ""

    done: bool = False
    committed: bool = False
    """Its own transaction has recorded its success."""
    result: str | None = None
    ending: Ending | None = None

    @property
    def payload(self) -> dict[str, Any]:
        payload: dict[str, Any] = from_json(self.payload_json, "the payload")
        return payload

    @property
    def cancelled(self) -> bool:
        self.stop_noticed = self.stop_reason is not None
        return self.stop_noticed

    @property
    def conn(self) -> Any:
        if self.connection is None:
            raise Error(f"task {self.task} has no connection; declare it with @pg.task(transactional=True)")
        return self.connection

    def progress(self, done: float, total: float | None = None, message: str | None = None) -> None:
        if not isinstance(done, int | float) or not isinstance(total, int | float | None):
            raise InvalidInput("progress takes numbers, as in progress(3, 10, 'resizing')")
        text = None if message is None else storable(str(message), 200)
        self.progress_json = to_json({"done": done, "total": total, "message": text}, "progress")

    def stack(self) -> str:
        return stacks.live_stack(self.thread, self.coroutine)

    def ask_to_stop(self, reason: StopReason) -> bool:
        """False if it has ended, or was asked before."""
        if self.done or self.stop_reason:
            return False
        if reason == "timeout":
            self.stack_at_timeout = self.stack()
        self.stop_asked, self.stop_reason = time.monotonic(), reason
        return True

    def returned(self, value: object) -> None:
        """Keep the result, or raise if this return is no success."""
        if self.stop_noticed or self.stop_reason == "timeout":
            raise asyncio.CancelledError
        if value is not None:
            try:
                self.result = within(LARGEST_PAYLOAD, to_json(value, "the result"), "the result")
            except InvalidInput as error:
                raise UnstorableResult(str(error)) from None

    def raised(self, error: BaseException) -> None:
        self.result = None
        if self.stop_reason == "timeout" or self.stop_noticed:
            self.ending = self.stopped()
        elif isinstance(error, Snooze):
            self.ending = Ending(self.id, self.fence, "snoozed", error.seconds)
        else:
            report = traceback.TracebackException(
                type(error), error, stacks.from_the_task(error.__traceback__)
            )
            self.ending = Ending(
                self.id,
                self.fence,
                "fatal" if isinstance(error, Fail) else "failed",
                type=storable(type(error).__name__, 200),
                message=storable(str(report), _LONGEST_MESSAGE),
                traceback=storable("".join(report.format()), _LONGEST_TRACEBACK),
            )

    def stopped(self, delay: float = 0) -> Ending:
        """The ending of a run that the worker cut short. The database knows if it was cancelled."""
        if self.stop_reason != "timeout":
            return Ending(self.id, self.fence, "released", delay)
        message = f"still running after its timeout of {units.duration(self.timeout)}"
        where = storable(
            f"At its timeout (most recent call last):\n{self.stack_at_timeout}", _LONGEST_TRACEBACK
        )
        return Ending(self.id, self.fence, "failed", delay, "TimeoutError", message, where)


def storable(text: str, limit: int) -> str:
    """Without the NULs and lone surrogates that PostgreSQL refuses, and cut in the middle if too long."""
    text = text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()
    return text if len(text) <= limit else f"{text[: limit // 2]} … {text[3 - limit // 2 :]}"
