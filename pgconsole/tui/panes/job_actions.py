"""The keys that change jobs, for every view that can point at some."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Any

from textual import work
from textual.binding import Binding

from pgconsole import units
from pgconsole.db.upkeep import describe_sweep
from pgconsole.db.values import pretty_json
from pgconsole.db.work import Progress
from pgconsole.errors import Error, InvalidInput
from pgconsole.jobs.enqueue import read_payload
from pgconsole.jobs.filter import JobFilter
from pgconsole.jobs.repair import BATCH_SIZE, Outcome
from pgconsole.jobs.secrets import MASK, mask
from pgconsole.tui.dialogs import Field, Form, Page, Values
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panes.job_text import code
from pgconsole.tui.table import Table
from pgconsole.tui.text import Line, Span, muted

RETRY = Binding("r", "retry", "retry")
EDIT = Binding("e", "edit", "edit", tooltip="edit and retry")
CANCEL = Binding("c", "cancel", "cancel")
DELETE = Binding("d", "delete", "delete")
STACK = Binding("S", "stack", "stack", tooltip="show a running job's live stack")
ENQUEUE = Binding("n", "enqueue", "new job", tooltip="enqueue a new job")
SWEEP = Binding("s", "sweep", "sweep", tooltip="sweep now: rescue lost jobs, clear out what has expired")
_FOLLOW_SECONDS = 60


@dataclass(frozen=True, slots=True)
class _Target:
    """The jobs that a question is about. Jobs that arrive while it is open are not among them."""

    filter: JobFilter
    count: int
    running: int
    summary: list[Line]

    @property
    def name(self) -> str:
        ids = self.filter.ids or ()
        return f"job {ids[0]}" if len(ids) == 1 else units.plural(self.count, "job")


class JobActions(Pane):
    CHANGING = frozenset({"retry", "edit", "cancel", "delete", "stack", "enqueue", "sweep"})

    def selection(self) -> JobFilter | None:
        """The jobs that the cursor or the marks stand for, at the moment of the key press."""
        raise NotImplementedError

    def running_job(self) -> int | None:
        """The job whose stack can be asked for."""
        return None

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        return super().check_action(action, parameters) and (
            action != "stack" or self.running_job() is not None
        )

    def action_retry(self) -> None:
        self.retry(self.selection())

    def action_edit(self) -> None:
        self.edit(self.selection())

    def action_cancel(self) -> None:
        self.cancel(self.selection())

    def action_delete(self) -> None:
        self.delete(self.selection())

    async def _target(
        self, selection: JobFilter | None, narrow: Callable[[JobFilter], JobFilter] = lambda chosen: chosen
    ) -> _Target:
        if selection is None:
            raise InvalidInput("there is no job here to act on")
        selection = narrow(selection)
        pinned, count = await self.pg.jobs.pin(selection)
        if not count:
            raise InvalidInput(f"no job matches {selection}" if selection else "there are no jobs")
        may_run = selection.state is None or "running" in selection.state
        running = await self.pg.jobs.count(replace(pinned, state="running")) if may_run else 0
        rows = await self.pg.jobs.list(pinned, limit=3) if selection.ids else []
        summary: list[Line] = [[f"{row.id}  {row.queue}/{row.task}  ", muted(row.state)] for row in rows]
        if not rows:
            summary.append(["Every job that matches ", Span(str(selection) or "no filter at all", "accent")])
        elif count > len(rows):
            summary.append(muted(f"and {count - len(rows):,} more"))
        return _Target(pinned, count, running, summary)

    async def _act(
        self, target: _Target, title: str, act: Callable[[Progress | None], Awaitable[Outcome]]
    ) -> Outcome:
        if target.count <= BATCH_SIZE:
            outcome = await act(None)
        else:
            async with self.progress(f"{title} {target.name}") as progress:
                outcome = await act(progress)
        self.clear_marks()
        self.say(str(outcome), "good" if outcome.changed and not outcome.skipped else "warn")
        return outcome

    @flow
    async def retry(self, selection: JobFilter | None) -> None:
        unsure = isinstance(focused := self.app.focused, Table) and focused.just_displaced
        target = await self._target(selection, JobFilter.for_retry)
        question, detail = f"Retry {target.name}?", [*target.summary, *_still_running(target)]
        spread: float | None = None
        if target.count > 1 and not target.filter.ids:

            async def read_spread(values: Values) -> list[float | None]:
                return [_duration(values["spread over"])]

            fields = [Field("spread over", hint="all at once, or a time such as 10m")]
            form = Form(question, fields, "Retry", read_spread, intro=detail, cautious=True)
            if not (answer := await self.ask(form)):
                return
            spread = answer[0]
        elif (target.count > 1 or target.running or unsure) and not await self.confirm(
            question, detail, "Retry"
        ):
            return
        await self._retry(target, spread=spread)

    async def _retry(self, target: _Target, **changes: Any) -> None:
        def act(progress: Progress | None) -> Awaitable[Outcome]:
            return self.pg.jobs.retry(
                target.filter, running=bool(target.running), progress=progress, **changes
            )

        outcome = await self._act(target, "Retrying", act)
        if outcome.changed == target.count == 1 and target.filter.ids:
            self._report_fate(target.filter.ids[0])

    @work(group="fate", exclusive=True)
    async def _report_fate(self, job_id: int) -> None:
        """A retried job often leaves the list it was in, so say how it ends."""
        try:
            job = (await self.pg.jobs.wait(job_id, _FOLLOW_SECONDS)).masked()
        except Error:
            return
        if job.state == "succeeded":
            self.say(f"job {job.id} ({job.task}) succeeded in {units.duration(job.run_seconds)}")
        elif job.state == "failed" and job.errors:
            self.say(
                f"job {job.id} ({job.task}) failed: {job.errors[-1].type}: {job.errors[-1].message}", "bad"
            )

    @flow
    async def edit(self, selection: JobFilter | None) -> None:
        target = await self._target(selection, lambda chosen: chosen.for_retry(editing=True))
        rows = await self.pg.jobs.list(target.filter, limit=1)
        if not rows:
            raise InvalidInput("no job matches any more")
        job = await self.pg.jobs.get(rows[0].id)
        known = await self.pg.jobs.tasks()
        meant = next((s.suggestion for s in await self.pg.jobs.stuck() if s.task == job.task), None)
        shown = mask(job.payload)
        single = target.count == 1
        # Several jobs keep whatever is left empty, since they may differ.
        fields = [
            Field(
                "task",
                meant or (job.task if single else ""),
                "keep each job's",
                [task.name for task in known],
            ),
            Field(
                "queue",
                job.queue if single else "",
                "keep each job's",
                sorted({task.queue for task in known}),
            ),
            Field("payload", pretty_json(shown) if single else "", "keep each job's", multiline=True),
        ]

        async def read_changes(values: Values) -> dict[str, Any]:
            edited = values["payload"] != fields[2].value and values["payload"].strip()
            payload = _payload(values["payload"]) if edited else None
            return {
                "task": values["task"].strip() or None,
                "queue": values["queue"].strip() or None,
                "payload": _unmask(payload, shown, job.payload) if single else payload,
            }

        intro = [*target.summary, *_still_running(target)]
        if changes := await self.ask(
            Form(f"Edit and retry {target.name}", fields, "Retry", read_changes, intro=intro)
        ):
            await self._retry(
                replace(target, filter=replace(target.filter, ids=(job.id,))) if single else target, **changes
            )

    @flow
    async def cancel(self, selection: JobFilter | None) -> None:
        target = await self._target(selection, JobFilter.for_cancel)
        note = (
            ["", "A running async task is cancelled. A thread is asked to stop, and may not."]
            if target.running
            else []
        )
        if await self.confirm(f"Cancel {target.name}?", [*target.summary, *note], "Cancel jobs"):
            await self._act(
                target, "Cancelling", lambda progress: self.pg.jobs.cancel(target.filter, progress=progress)
            )

    @flow
    async def delete(self, selection: JobFilter | None) -> None:
        target = await self._target(selection)
        note = Span(
            "This cannot be undone." + (" Running jobs are skipped." if target.running else ""), "warn"
        )
        if await self.confirm(f"Delete {target.name}?", [*target.summary, "", note], "Delete"):
            await self._act(
                target, "Deleting", lambda progress: self.pg.jobs.delete(target.filter, progress=progress)
            )

    def action_stack(self) -> None:
        if (job_id := self.running_job()) is not None:
            self._show_stack(job_id)

    @flow
    async def _show_stack(self, job_id: int) -> None:
        self.say(f"asking the worker for the stack of job {job_id}", "muted")
        stack = await self.pg.jobs.stack(job_id)
        self.say("")
        await self.ask(Page(f"Where job {job_id} is now, innermost call last", code(stack.rstrip())))

    @flow
    async def action_sweep(self) -> None:
        self.say(f"swept: {describe_sweep(await self.pg.sweep())}")

    @flow
    async def action_enqueue(self) -> None:
        known = {task.name: task for task in await self.pg.jobs.tasks()}
        fields = [
            Field(
                "task", hint="↑ ↓ go through the known tasks" if known else "its name", choices=list(known)
            ),
            Field("queue", hint="the task's own", choices=sorted({task.queue for task in known.values()})),
            Field("payload", "{}", multiline=True),
            Field("delay", hint="none, or a time such as 5m"),
            Field("priority", hint="the task's own; higher runs first"),
            Field("unique key", hint="none"),
        ]

        def from_task(values: Values) -> Values:
            task = known.get(values["task"].strip())
            return {"queue": task.queue if task else "", "payload": pretty_json(task.example if task else {})}

        async def check(values: Values) -> list[Line]:
            _payload(values["payload"])
            name = values["task"].strip()
            return (
                [Span(f"No worker has declared {name}; the job would wait for one.", "warn")]
                if name and name not in known
                else []
            )

        async def enqueue(values: Values) -> int:
            priority = values["priority"].strip()
            if priority and not priority.removeprefix("-").isdecimal():
                raise InvalidInput(f"priority must be a whole number, not {priority!r}")
            return await self.pg.jobs.enqueue(
                values["task"].strip(),
                _payload(values["payload"]),
                queue=values["queue"].strip() or None,
                delay=_duration(values["delay"]),
                priority=int(priority) if priority else None,
                unique_key=values["unique key"] or None,
            )

        if job_id := await self.ask(
            Form("New job", fields, "Enqueue", enqueue, preview=check, derive=from_task)
        ):
            self.say(f"enqueued job {job_id}")
            self._report_fate(job_id)


def _still_running(target: _Target) -> list[Line]:
    if not target.running:
        return []
    subject = "It" if target.count == 1 else f"{target.running:,} of them"
    return [
        "",
        Span(
            f"{subject} may still be running. The old attempt is told to stop and its outcome is ignored, "
            "but until it stops the work can run twice at once.",
            "warn",
        ),
    ]


def _duration(text: str) -> float | None:
    return units.parse_duration(text) if text.strip() else None


def _payload(text: str) -> dict[str, Any]:
    return read_payload(text.strip() or "{}")


def _unmask(edited: Any, shown: Any, stored: Any) -> Any:
    """Put back the secrets wherever the user left the mask as it was."""
    if shown == stored:
        return edited
    if edited == shown:
        return stored
    if isinstance(edited, dict) and isinstance(shown, dict) and isinstance(stored, dict):
        edited = {
            k: _unmask(v, shown[k], stored[k]) if k in shown and k in stored else v for k, v in edited.items()
        }
    elif (
        isinstance(edited, list)
        and isinstance(shown, list)
        and isinstance(stored, list)
        and len(edited) == len(shown)
    ):
        edited = [_unmask(*values) for values in zip(edited, shown, stored, strict=True)]
    if MASK in pretty_json(edited):
        raise InvalidInput(
            f"a masked value ({MASK}) was moved or partly changed; type the whole value instead"
        )
    return edited
