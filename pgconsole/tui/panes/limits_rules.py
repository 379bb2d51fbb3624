"""The limiter's rules."""

from typing import ClassVar

from textual import on
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from pgconsole import units
from pgconsole.limits.records import Action, Rule, describe_target
from pgconsole.tui.pane import Pane, flow
from pgconsole.tui.panes.limits_form import ask_for_rule, listing, rule_label
from pgconsole.tui.panes.limits_hot import HotKeys
from pgconsole.tui.table import Column, Table
from pgconsole.tui.text import moment, muted

_MOST_ROWS = 500
_COLUMNS: list[Column[Rule]] = [
    Column("target", lambda rule: rule.target or muted("every key"), widest=44),
    Column("policy", lambda rule: rule.policy or muted("all")),
    Column("effect", lambda rule: rule_label(rule.action, rule.effect)),
    Column(
        "ends in",
        lambda rule: muted("never") if rule.expires_in is None else units.age(rule.expires_in),
        right=True,
    ),
    Column("reason", lambda rule: rule.reason, grow=True),
    Column("saved", lambda rule: muted(moment(rule.created_at)), drop=1),
]


class Rules(Pane):
    """Blocks, allow-lists and other rates. The narrowest target wins."""

    NAME = "Rules"
    FILTER_HINT = "an address, or part of a target, policy or reason"
    CHANGING = frozenset({"new", "edit", "delete"})
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("b", "new('block')", "block", tooltip="block a key, an address or a network"),
        Binding("a", "new('allow')", "allow", tooltip="allow a key, an address or a network"),
        Binding("n", "new('rate')", "new rate", tooltip="hold keys to another rate, without a deploy"),
        Binding("e", "edit", "edit"),
        Binding("d", "delete", "remove"),
    ]

    def panels(self) -> ComposeResult:
        self.table: Table[Rule] = Table(
            "Rules", _COLUMNS, key=lambda rule: (rule.target, rule.policy), markable=True
        )
        yield self.table

    async def load(self) -> None:
        with self.filling(self.table):
            rules = await self.pg.limits.rules(_MOST_ROWS, search=self.filter_text)
            none = "No rules." + (
                "" if self.console.read_only else " Press b to block, a to allow, n to set a rate."
            )
            self.table.empty = "No rule matches. Press esc to clear the filter." if self.filter_text else none
            cut = len(rules) == _MOST_ROWS
            self.table.retitle(note=muted(f"the newest {_MOST_ROWS}" if cut else "the narrowest target wins"))
            self.table.show(rules)

    def filter_changed(self) -> None:
        self.table.reset()

    @on(Table.Opened)
    def _show_its_keys(self) -> None:
        if rule := self.table.current:
            policy = f"policy:{rule.policy} " if rule.policy else ""
            self.console.go(HotKeys.NAME, (policy + (rule.target or "")).strip())

    @flow
    async def action_new(self, action: Action) -> None:
        await ask_for_rule(self, action, [])

    @flow
    async def action_edit(self) -> None:
        if rule := self.table.current:
            lasting = "" if rule.expires_in is None else f"{rule.expires_in:.0f}s"
            await ask_for_rule(
                self,
                rule.action,
                [rule.target],
                rate=rule.effect,
                policy=rule.policy,
                lasting=lasting,
                reason=rule.reason,
            )

    @flow
    async def action_delete(self) -> None:
        rules = self.table.chosen
        detail = listing([f"{rule.effect} for {describe_target(rule.target, rule.policy)}" for rule in rules])
        if rules and await self.confirm(f"Remove {units.plural(len(rules), 'rule')}?", detail, "Remove"):
            removed = [await self.pg.limits.remove_rule(rule.target, policy=rule.policy) for rule in rules]
            self.say(f"removed {units.plural(sum(removed), 'rule')}")
