"""Keeps the slots full. Each trade with the database records the runs that have ended and claims their successors."""

import asyncio
import contextlib
import math
import time
from collections import deque
from collections.abc import Callable

from pgconsole import units
from pgconsole.db.database import Database
from pgconsole.db.listen import Listener
from pgconsole.errors import InvalidInput
from pgconsole.jobs.worker import protocol
from pgconsole.jobs.worker.line import DATABASE_ERRORS, Line, log
from pgconsole.jobs.worker.options import Options
from pgconsole.jobs.worker.run import Ending, Run
from pgconsole.jobs.worker.state import State

_LARGEST_TRADE, _LARGEST_RESULTS = 1_000, 32 * 2**20
# From here on two trades overlap, so that the database works while the tasks do.
_SLOTS_FOR_TWO_TRADES = 50
_FIRST_PAUSE, _POLL_WITHOUT_DOORBELL = 0.003, 0.2
_FIRST_AUDIT, _LONGEST_BETWEEN_AUDITS = 0.25, 60.0


class Dispatcher:
    """Lives on the event loop. Other threads call only `ended` and `wake`."""

    def __init__(
        self,
        database: Database,
        options: Options,
        state: State,
        loop: asyncio.AbstractEventLoop,
        start: Callable[[list[Run]], None],
    ) -> None:
        self._options, self._state, self._loop, self._start = options, state, loop, start
        self._line = Line(database, "claiming and recording jobs", timeout=max(options.lease, 2))
        self._listener = Listener(database, (protocol.JOBS_CHANNEL, protocol.WORKERS_CHANNEL))
        self._most_trades = 2 if state.slots >= _SLOTS_FOR_TWO_TRADES else 1
        self._trade_size = min(math.ceil(state.slots / self._most_trades), _LARGEST_TRADE)
        self._trades: set[asyncio.Task[None]] = set()
        self._reserved = 0
        self._ended: deque[Run] = deque()
        self._news, self._news_on_its_way = asyncio.Event(), False
        self._bookmark: str | None = None
        self._backlog = False
        """The last claim was filled, so the next need not wait for anything."""
        self._rang = False
        """The doorbell has rung since the last trade began."""
        self._pause = _FIRST_PAUSE
        self._audit_gap = _LONGEST_BETWEEN_AUDITS
        self._claim_at = self._resume_at = 0.0
        self._audit_at = time.monotonic() + self._audit_gap
        self.closing = False

    def ended(self, run: Run) -> None:
        self._ended.append(run)
        if not self._news_on_its_way:
            self.wake()

    def wake(self) -> None:
        self._news_on_its_way = True
        with contextlib.suppress(RuntimeError):  # A thread may outlive the loop.
            self._loop.call_soon_threadsafe(self._news.set)

    async def run(self) -> None:
        listening = asyncio.create_task(self._listen())
        try:
            while self._trades or not self.closing:
                self._news.clear()
                self._news_on_its_way = False
                for trade in [trade for trade in self._trades if trade.done()]:
                    self._trades.remove(trade)
                    trade.result()
                if self._state.draining and not self._trades:
                    self._state.claims_over = True
                if self.closing and not self._trades:
                    break
                await self._sleep_until(await self._act())
        finally:
            for task in (listening, *self._trades):
                task.cancel()
            await asyncio.wait((listening, *self._trades))
            self._listener.close()
            self._line.close()

    async def _act(self) -> float:
        """Start whatever is due, and say when something next will be, short of news."""
        now = time.monotonic()
        if self.closing:
            return math.inf
        if now < self._resume_at:
            return self._resume_at
        if now >= self._audit_at:
            if self._trades:
                return math.inf
            await self._audit()
            return now
        while len(self._trades) < self._most_trades:
            free = 0 if self._state.draining else self._state.slots - len(self._state.held) - self._reserved
            if not self._ended and (free <= 0 or now < self._claim_at):
                return min(self._claim_at if free > 0 else math.inf, self._audit_at)
            self._begin_trade(free)
        return math.inf

    async def _sleep_until(self, moment: float) -> None:
        # Event loops round to milliseconds; rounding down would spin.
        delay = max(moment - time.monotonic(), 0.001)
        timer = None if moment == math.inf else self._loop.call_later(delay, self._news.set)
        await self._news.wait()
        if timer:
            timer.cancel()

    def _begin_trade(self, free: int) -> None:
        ended, size = [], 0
        for _ in range(min(len(self._ended), self._trade_size)):
            ended.append(run := self._ended.popleft())
            if run.result and (size := size + len(run.result)) > _LARGEST_RESULTS:
                break
        wanted = 0 if self._state.draining else min(free + len(ended), self._trade_size)
        reserved = max(wanted - len(ended), 0)
        self._reserved += reserved
        self._rang = False
        if not self._backlog:
            self._claim_at = math.inf
        trade = self._loop.create_task(self._trade(ended, wanted, reserved))
        trade.add_done_callback(lambda _: self._news.set())
        self._trades.add(trade)

    async def _trade(self, ended: list[Run], wanted: int, reserved: int) -> None:
        state = self._state
        nothing_else_going_on = len(self._trades) == 1 and len(state.held) == len(ended)
        try:
            try:
                claim = await self._line.run_async(protocol.trade(state.id, ended, wanted, self._bookmark))
            except InvalidInput:
                await self._record_singly(ended)
                claim = await self._line.run_async(protocol.trade(state.id, [], wanted))
        except DATABASE_ERRORS as error:
            self._ended.extend(ended)
            self._after_failure(error)
            return
        finally:
            self._reserved -= reserved
        self._line.worked()
        state.held.difference_update(ended)
        state.held.update(claim.runs)
        self._plan_next_claim(claim, wanted, busy=bool(ended or claim.runs))
        if self._options.burst and claim.advice.exhausted and nothing_else_going_on:
            state.drain("no job is ready")
        self._start(claim.runs)

    def _plan_next_claim(self, claim: protocol.Claim, wanted: int, *, busy: bool) -> None:
        self._bookmark = claim.bookmark
        self._backlog = 0 < len(claim.runs) == wanted
        # A job can commit just after the doorbell without ringing it, so the looks thin out gradually.
        deaf = self._listener.obstacle is not None
        longest = min(self._options.poll, _POLL_WITHOUT_DOORBELL) if deaf else self._options.poll
        self._pause = _FIRST_PAUSE if busy else min(self._pause * 3, longest)
        wait = self._pause if claim.advice.wait is None else min(self._pause, claim.advice.wait)
        self._claim_at = 0 if self._backlog or self._rang else time.monotonic() + wait

    async def _record_singly(self, ended: list[Run]) -> None:
        """The database refused something in a batch, such as a character that its encoding lacks."""
        for run in ended:
            try:
                await self._line.run_async(protocol.trade(self._state.id, [run]))
            except InvalidInput as error:
                run.progress_json = None
                if run.ending:
                    for field in ("type", "message", "traceback"):
                        setattr(run.ending, field, _ascii(getattr(run.ending, field)))
                elif run.result:
                    cause = _ascii(f"the database refused the result: {error}")
                    run.ending = Ending(run.id, run.fence, "fatal", type="UnstorableResult", message=cause)
                await self._line.run_async(protocol.trade(self._state.id, [run]))

    def _after_failure(self, error: Exception) -> None:
        self._line.failed(error)
        self._bookmark, self._claim_at = None, 0
        self._audit_at, self._audit_gap = 0, _FIRST_AUDIT
        self._resume_at = time.monotonic() + self._options.beat / 4

    async def _audit(self) -> None:
        """Give back jobs whose claim committed unheard. It may commit late, so this is repeated."""
        try:
            released = await self._line.run_async(protocol.release_unknown(self._state.id, self._state.held))
        except DATABASE_ERRORS as error:
            self._after_failure(error)
            return
        if released:
            log.info("released %s whose claim was never answered", units.plural(released, "job"))
        self._audit_at = time.monotonic() + self._audit_gap
        self._audit_gap = min(self._audit_gap * 2, _LONGEST_BETWEEN_AUDITS)

    async def _listen(self) -> None:
        obstacle = None
        while True:
            was_deaf = self._listener.obstacle is not None
            heard = await self._listener.wait_async(60)
            if self._listener.obstacle != obstacle and (obstacle := self._listener.obstacle):
                log.info("polling for jobs: %s", obstacle)
            if any(note.payload == str(self._state.id) for note in heard):
                self._state.beat_now.set()
            if was_deaf or any(note.channel == protocol.JOBS_CHANNEL for note in heard):
                self._claim_at, self._pause, self._rang = 0, _FIRST_PAUSE / 3, True
                self._news.set()
            await asyncio.sleep(0)


def _ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()
