"""Renews the lease from a thread with its own connection, so that no task can silence it."""

from collections.abc import Callable

from pgconsole.db.database import Database
from pgconsole.db.work import Statement
from pgconsole.errors import InvalidInput, NotFound, Timeout
from pgconsole.jobs.worker import protocol
from pgconsole.jobs.worker.line import DATABASE_ERRORS, Line, log
from pgconsole.jobs.worker.options import Options
from pgconsole.jobs.worker.run import Run, StopReason, storable
from pgconsole.jobs.worker.state import State


class Heartbeat:
    def __init__(
        self,
        database: Database,
        options: Options,
        state: State,
        registration: Statement[int],
        stop: Callable[[Run, StopReason], None],
    ) -> None:
        self._options, self._state, self._registration, self._stop = options, state, registration, stop
        self._line = Line(database, "the heartbeat", timeout=max(options.lease / 4, 2))
        self._reported: str | None = None

    def run(self) -> None:
        state = self._state
        while not state.over.is_set():
            state.beat_now.clear()
            try:
                self._beat()
                self._line.worked()
            except DATABASE_ERRORS as error:
                self._line.failed(error)
            if not state.over.is_set():
                state.beat_now.wait(self._options.beat)
        self._line.close()

    def _beat(self) -> None:
        state, runs = self._state, self._state.running()
        try:
            orders = self._line.run(protocol.heartbeat(state.id, runs, bool(state.draining)))
        except NotFound:
            if not state.draining:
                state.id = self._line.run(self._registration)
                log.warning("this worker had been given up for lost, and goes on as worker %d", state.id)
            return
        if orders.command == "drain":
            state.drain("asked to drain")
        elif orders.command == "restart":
            state.drain("asked to restart", within=self._options.grace, replace=True)
        reasons = {(order["id"], order["fence"]): order["reason"] for order in orders.stop}
        for run in runs:
            # A transactional run's job leaves the table a moment before the run ends.
            if (reason := reasons.get((run.id, run.fence))) and not run.committed:
                self._stop(run, reason)
        for job in orders.stacks:
            self._send_stack(job)
        self._send_progress(runs)

    def _send_stack(self, job: int) -> None:
        runs = [run for run in self._state.running() if run.id == job]
        stack = (
            max(runs, key=lambda run: run.started or 0).stack()
            if runs
            else "The job is no longer running here."
        )
        self._line.run(protocol.send_stack(self._state.id, job, storable(stack, 50_000)))

    def _send_progress(self, runs: list[Run]) -> None:
        reports = protocol.progress_reports(runs)
        if reports and reports != self._reported:
            try:
                self._line.run(protocol.report_progress(reports))
            except Timeout:
                return
            except InvalidInput as error:
                log.warning("the database refused a task's progress: %s", error)
            self._reported = reports
