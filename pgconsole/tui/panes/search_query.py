"""The view for trying searches."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical
from textual.widgets import Input

from pgconsole import printable
from pgconsole.db.values import pretty_json
from pgconsole.errors import SchemaError, Unavailable
from pgconsole.search.results import Hit, Index, Results
from pgconsole.tui import search_text
from pgconsole.tui.dialogs import Field, Form, Page, Values
from pgconsole.tui.pane import flow
from pgconsole.tui.panel import Drawing, Panel, Reader
from pgconsole.tui.panes.search_indexes import NO_INDEX
from pgconsole.tui.panes.search_plan import PLAN_KEYS, PlanPane, PlanPanel
from pgconsole.tui.panes.search_question import HISTORY_COLUMNS, SAMPLE_COLUMNS, Asked, Question
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import Line, Span, hints, muted, paragraph, spans, strong, width_of

_PAGE = 20
_HISTORY = 100
_PAUSE_BEFORE_PLAN = 0.25


@dataclasses.dataclass(frozen=True, slots=True)
class _Ranked:
    rank: int
    hit: Hit


class Query(PlanPane):
    """Try searches: how each was read, why its hits rank as they do, and its plan."""

    NAME = "Query"
    REFRESH_SECONDS = 3.0
    SCOPED_CSS = False
    DEFAULT_CSS = """
    Query #bar { height: 1; }
    Query #bar Drawing { width: auto; }
    Query #bar Input { width: 1fr; background: $surface; }
    Query #understood { height: auto; min-height: 3; max-height: 4; }
    Query #score { height: 5; }
    Query #history { height: auto; max-height: 40%; }
    Query PlanPanel, Query.-plan #hits, Query.-plan #understood, Query #answer, Query.-asking #start { display: none; }
    Query.-plan PlanPanel, Query.-asking #answer, .-wide Query PlanPanel { display: block; }
    .-wide Query #hits { margin-right: 2; }
    .-tall Query #bar { margin: 1 0; }
    .-tall Query #understood { margin-bottom: 1; }
    .-tall Query #score { height: 9; margin-top: 1; }
    .-tall Query #history { margin-bottom: 1; }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("slash", "edit", "search", key_display="/", tooltip="type a query"),
        Binding("up", "recall(1)", "history", key_display="↑↓"),
        Binding("down", "recall(-1)", show=False),
        Binding("w", "why", "why", tooltip="why is a document missing, or ranked as it is?"),
        Binding("p", "plan", "plan", tooltip="give the plan the whole screen, or go back to the results"),
        Binding("r", "replay", "replay", tooltip="run the search again, or replay the one under the cursor"),
        Binding("i", "next_index", "index", tooltip="search the next index"),
        Binding("o", "options", "options", tooltip="filter, prefixes, substrings and corrections"),
        *PLAN_KEYS,
    ]

    def panels(self) -> ComposeResult:
        self._question = Question("", "")
        self._results: Results | None = None
        self._indexes: Sequence[Index] = ()
        self._recalled = -1
        self._prompt = Drawing()
        self._box = Input(
            placeholder='/  words  "a phrase"  this or that  -not  pre*  *part*', compact=True, id="text"
        )
        self._history = Table(
            "Your searches", HISTORY_COLUMNS, key=lambda asked: asked.question, id="history"
        )
        self._samples = Table(
            "Slow and empty searches",
            SAMPLE_COLUMNS,
            key=lambda sample: (sample.reason, Question.of(sample)),
            empty="None. Those of your application appear here, to be replayed.",
        )
        self._understood = Reader("Query", id="understood")
        self._hits = Table("Results", _HIT_COLUMNS, key=lambda row: row.hit.id, id="results")
        self._hits.empty = "Nothing found. Press w to ask why a document is missing."
        self._score = Reader("Score", id="score")
        self.plan = PlanPanel(details=False)
        self._history.show([])
        yield Horizontal(self._prompt, self._box, id="bar")
        yield Vertical(self._history, self._samples, id="start")
        with Vertical(id="answer"):
            yield self._understood
            yield Horizontal(Vertical(self._hits, self._score, id="hits"), self.plan)

    async def load(self) -> None:
        with self.filling(self._history):
            self._indexes = await self.pg.search.indexes()
            self._history.empty = [hints(("/", "to search as you type"))] if self._indexes else NO_INDEX
            self._history.content_changed()
            names = [index.name for index in self._indexes]
            if names and (
                not self._question.index or not (self._question.text or self._question.index in names)
            ):
                self._ask(dataclasses.replace(self._question, index=names[0]))
        if not self._asking:
            with self.filling(self._samples):
                self._samples.show(await self.pg.search.samples())

    @property
    def _asking(self) -> bool:
        return bool(self._question.text.strip())

    def focus_first(self) -> None:
        start = self._samples if self._samples.records and not self._history.records else self._history
        answer = self.plan if self.has_class("-plan") else self._hits
        self.screen.set_focus(answer if self._asking else start, scroll_visible=False)

    def set_filter(self, text: str) -> None:
        """Another view names the index to search."""
        if text:
            self._ask(Question(text, self._question.text))
            self.action_edit()
        self.reload()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        if action == "recall":
            return self._box.has_focus
        if action in ("why", "plan"):
            return self._asking
        if action == "next_index":
            return len(self._indexes) > 1
        return super().check_action(action, parameters)

    # Searching

    @on(Input.Changed, "#text")
    def _typed(self) -> None:
        if self._box.value != printable.line(self._question.text, len(self._question.text)):
            self._recalled = -1
            self._ask(dataclasses.replace(self._question, text=self._box.value))

    @on(Input.Submitted, "#text")
    def _leave_box(self) -> None:
        self.focus_first()
        self._remember()

    def _ask(self, question: Question) -> None:
        self._question, self._results = question, None
        if self._box.value != (shown := printable.line(question.text, len(question.text))):
            self._box.value = shown
            self._box.cursor_position = len(shown)
        prompt = spans([Span(question.index[:30], "key"), question.remarks(), Span(" › ", "key")])
        self._prompt.styles.width = min(width_of(prompt) + 2, max(self.size.width // 2, 20))
        self._prompt.show(lambda *_: [prompt])
        self.set_class(self._asking, "-asking")
        self.set_class(self._asking and self.has_class("-plan"), "-plan")
        # Cancelling a call stops its statement on the server.
        for group in ("search", "score", "more"):
            self.workers.cancel_group(self, group)
        self.plan.show_note(muted("…"))
        if self._asking and question.index:
            self._search(question)
        else:
            self._hits.show_problem(None if question.index else NO_INDEX)
            self.reload()

    @work(group="search")
    async def _search(self, question: Question) -> None:
        self._hits.retitle(note=muted("searching…"))
        with self._filling_once(self._hits):
            self._results = await self.pg.search.query(**question.arguments, limit=_PAGE)
        results = self._results
        self._understood.retitle(note=muted(results.parsed) if results else "")
        self._understood.show(search_text.understood(results) if results else ())
        self._hits.reset()
        self._hits.retitle(note=search_text.summary(results) if results else "")
        self._hits.show([_Ranked(*ranked) for ranked in enumerate(results.hits if results else (), 1)])
        if not self._box.has_focus:
            self._remember()
        if not results:
            self.plan.show_note()
            return
        await asyncio.sleep(_PAUSE_BEFORE_PLAN)  # It runs the search again, so wait until typing pauses.
        with self._filling_once(self.plan):
            plans = await self.pg.search.explain(**question.arguments, limit=_PAGE)
            self.plan.show_note(muted("No statement ran: there was nothing to look for."))
            self.plan.show_plans(plans)

    @contextlib.contextmanager
    def _filling_once(self, panel: Panel) -> Iterator[None]:
        """`filling` outside `load`, where nothing else looks after a lost connection."""
        try:
            with self.filling(panel):
                yield
        except (Unavailable, SchemaError) as error:
            panel.show_problem(f"{error}; press r to try again")
            self.console.check_connection()

    @on(Table.Highlighted, "#results")
    def _moved(self) -> None:
        self._show_score()
        if self._hits.records and self._hits.cursor == len(self._hits.records) - 1:
            self._show_more()

    @work(group="score", exclusive=True)
    async def _show_score(self) -> None:
        row, question = self._hits.current, self._question
        self._score.retitle(note=[strong(f"{row.hit.score:.2f}"), muted(f" for {row.hit.id}")] if row else "")
        with self._filling_once(self._score):
            if not row:
                self._score.show(())
                return
            parts = await self.pg.search.breakdown(
                question.index, question.text, row.hit.id, **question.switches
            )
            text = search_text.snippet(row.hit)
            self._score.show([*search_text.breakdown(parts), text], subject=row)

    @work(group="more", exclusive=True)
    async def _show_more(self) -> None:
        question, shown = self._question, self._hits.records
        if self._results and (cursor := self._results.cursor):
            with self._filling_once(self._hits):
                self._results = await self.pg.search.query(**question.arguments, limit=_PAGE, cursor=cursor)
                self._hits.show(
                    [*shown, *(_Ranked(*r) for r in enumerate(self._results.hits, len(shown) + 1))]
                )

    # History and replay

    def _remember(self) -> None:
        if self._results:
            others = [asked for asked in self._history.records if asked.question != self._question]
            latest = Asked(self._question, self._results.scored, self._results.exact, self._results.seconds)
            self._history.show([latest, *others][:_HISTORY])
            self._history.action_move(-_HISTORY)

    def action_recall(self, step: int) -> None:
        history = [asked.question for asked in self._history.records]
        position = self._recalled + step
        if position == 0 and step > 0 and history[:1] == [self._question]:
            position = 1
        if 0 <= position < len(history):
            self._recalled = position
            self._ask(history[position])
        elif step < 0:
            self._leave_box()

    @on(Table.Opened)
    def _opened(self, event: Table.Opened) -> None:
        if event.table is not self._hits:
            self.action_replay()
        elif row := self._hits.current:
            self.app.push_screen(Page(row.hit.id, paragraph(pretty_json(row.hit.fields))))

    def action_replay(self) -> None:
        if self._asking:
            self._ask(self._question)
        elif self._history.has_focus and (asked := self._history.current):
            self._ask(asked.question)
        elif sample := self._samples.current:
            self._ask(Question.of(sample))
        self.focus_first()

    # The other keys

    def action_edit(self) -> None:
        self._recalled = -1
        self.screen.set_focus(self._box, scroll_visible=False)

    def action_back(self) -> None:
        if self._box.has_focus:
            self._leave_box()
        elif self.has_class("-plan"):
            self.action_plan()
        elif self._asking:
            self._ask(Question(self._question.index, ""))
            self.focus_first()
        else:
            self.console.go_back()

    def action_plan(self) -> None:
        self.toggle_class("-plan")
        self.plan.show_details(self.has_class("-plan"))
        self.focus_first()

    def action_next_index(self) -> None:
        names = [index.name for index in self._indexes]
        position = names.index(self._question.index) + 1 if self._question.index in names else 0
        self._ask(Question(names[position % len(names)], self._question.text))

    @flow
    async def action_options(self) -> None:
        form = self._question.form([index.name for index in self._indexes])
        if question := await self.ask(form):
            self._ask(question)

    @flow
    async def action_why(self) -> None:
        question = self._question

        async def look(values: Values) -> tuple[str, list[Line]]:
            id = values["document"].strip()
            return id, search_text.verdict(await self.pg.search.why(**question.arguments, id=id))

        field = Field("document", self._hits.current.hit.id if self._hits.current else "", "its id")
        intro = [[muted("Why is it missing from, or ranked as it is in: "), question.line()]]
        if answer := await self.ask(Form("Why", [field], "Ask", look, intro=intro)):
            await self.ask(Page(f"Why {answer[0]}", [question.line(), "", *answer[1]]))


_HIT_COLUMNS: list[Column[_Ranked]] = [
    Column("#", lambda row: muted(row.rank), right=True),
    Column("score", lambda row: f"{row.hit.score:.2f}", right=True),
    Column("document", lambda row: search_text.title(row.hit) or row.hit.id, widest=26),
    Column("match", lambda row: search_text.snippet(row.hit, lead=12), grow=True),
]
