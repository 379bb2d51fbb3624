"""A plan as lines of text, for the console and the command line alike."""

from collections.abc import Iterator, Sequence

from pgconsole import units
from pgconsole.plans.model import Node, Plan
from pgconsole.search.results import Explained
from pgconsole.tui.text import Line, Span, fit, heading, muted, spans, strong, width_of, wrap

_EIGHTHS = " ▏▎▍▌▋▊▉"
_WIDTH_FOR_LOOPS = 78
_ROOM_FOR_CONDITIONS = 56
_MOST_DETAIL_LINES = 3


def milliseconds(ms: float) -> str:
    return f"{ms:.2f}ms" if ms < 0.995 else units.duration(ms / 1000)


def bar(share: float, width: int) -> str:
    whole, part = divmod(round(share * width * 8), 8)
    return ("█" * whole + _EIGHTHS[part]).rstrip().ljust(width)


def sql_of(plans: Sequence[Explained]) -> str:
    return ";\n\n".join(each.plan.sql for each in plans)


def raw_of(plans: Sequence[Explained]) -> list[object]:
    """EXPLAIN's JSON, as one array."""
    return [part for each in plans for part in each.plan.raw]


def titled_plans(plans: Sequence[Explained], width: int, *, details: bool = True) -> list[Line]:
    """Each under its purpose, if it has one. The last, which gave a search its hits, comes first."""
    lines: list[Line] = []
    for each in reversed(plans):
        title = [heading(each.purpose)] if each.purpose else []
        lines += ["", *title, *plan_lines(each.plan, width, details=details)]
    return lines[1:]


def plan_lines(plan: Plan, width: int, *, details: bool = True) -> list[Line]:
    """The verdict first, then the tree. No line is wider than `width`."""
    lines: list[Line] = [*wrap(_summary(plan), width)]
    for number, finding in enumerate(plan.findings, 1):
        lines += _hanging(Span(f"!{number} ", "warn"), finding.problem, width)
        lines += _hanging(Span("   → ", "muted"), Span(finding.fix, "good"), width)
    return [*lines, "", *_tree(plan, width, details)]


def _summary(plan: Plan) -> Line:
    verdict = (
        Span(f"! {units.plural(len(plan.findings), 'finding')}", "warn")
        if plan.findings
        else Span("✓ no findings", "good")
    )
    if plan.execution_ms is not None:
        planning = muted(f", planned in {milliseconds(plan.planning_ms or 0)}")
        return [verdict, muted("  ran in "), strong(milliseconds(plan.execution_ms)), planning]
    if plan.not_run_because:
        return [verdict, Span(f"  Not run, because {plan.not_run_because}.", "warn")]
    return [verdict, muted("  planned, not run")]


def _hanging(start: Span, text: Line, width: int) -> Iterator[Line]:
    for number, row in enumerate(wrap(text, width - len(start.text))):
        yield [" " * len(start.text) if number else start, row]


def _tree(plan: Plan, width: int, details: bool) -> Iterator[Line]:
    columns = _columns(plan, width)
    room = width - sum(width_of(column[0]) + 1 for column in columns)
    guides = _guides(plan.nodes)
    # On a wide screen the figures stay near the names.
    longest = max(2 * node.depth + len(f"{node.role or ''}: {node.label}") for node in plan.nodes)
    room = min(room, max(longest + 6, _ROOM_FOR_CONDITIONS))
    figures = [[[" ", cell] for cell in row] for row in zip(*columns, strict=True)]
    yield [fit([muted("node")], room), figures[0]]
    for position, (node, (branch, trunk)) in enumerate(zip(plan.nodes, guides, strict=True)):
        marks = [Span(f"!{n} ", "warn") for n, found in enumerate(plan.findings, 1) if found.node == position]
        name = [
            muted(f"{node.role}: " if node.role else ""),
            Span(node.label, "muted" if node.loops == 0 else "plain"),
        ]
        # A deep tree loses its outer guides before its names.
        guide = max(room // 2 // 2 * 2, 2)
        rows = list(wrap([marks, name], room - len(trunk[-guide:]))) if details else [spans([marks, name])]
        yield [fit([Span(branch[-guide:], "rule"), *spans(rows[0])], room), figures[position + 1]]
        if details:
            for detail in node.details:
                wrapped = list(wrap(muted(detail), width - len(trunk[-guide:])))
                rows += wrapped[:_MOST_DETAIL_LINES]
                rows += [[muted("…")]] * (len(wrapped) > _MOST_DETAIL_LINES)
        yield from ([Span(trunk[-guide:], "rule"), row] for row in rows[1:])


def _guides(nodes: Sequence[Node]) -> list[tuple[str, str]]:
    """For each node, the tree's lines before its name, and before the text under it."""
    guides = []
    continuing: set[int] = set()
    for node in reversed(nodes):
        above = "".join("│ " if depth in continuing else "  " for depth in range(1, node.depth))
        branch, trunk = ("├ ", "│ ") if node.depth in continuing else ("└ ", "  ")
        if not node.depth:
            branch = trunk = ""
        guides.append((above + branch, above + trunk + ("│ " if node.depth + 1 in continuing else "  ")))
        continuing = {depth for depth in continuing if depth < node.depth} | {node.depth}
    return guides[::-1]


def _columns(plan: Plan, width: int) -> list[list[list[Span]]]:
    """Each column's heading and cells, padded alike."""
    nodes = plan.nodes
    total = sum(node.weight for node in nodes) or 1
    heaviest = max(node.weight for node in nodes)
    bar_width = 10 if width >= 100 else 6 if width >= 70 else 4

    def weight(node: Node) -> Line:
        if node.loops == 0:
            return muted("never ran".ljust(bar_width + 7))
        text = units.count(node.own_cost) if node.own_ms is None else milliseconds(node.own_ms)
        drawn = Span(bar(node.weight / total, bar_width), "accent")
        return [strong(text) if node.weight == heaviest else text, " ", drawn]

    columns: list[list[Line]] = [
        [muted(("own time" if plan.analyzed else "own cost") + " " * (bar_width - 1)), *map(weight, nodes)]
    ]
    if plan.analyzed:
        columns.append([muted("rows"), *(units.count(node.rows) if node.loops else "" for node in nodes)])
    columns.append([muted("est." if plan.analyzed else "est. rows"), *map(_estimate, nodes)])
    if plan.analyzed:
        columns.append([muted("buffers"), *map(_buffers, nodes)])
    if any((node.loops or 0) > 1 for node in nodes) and width >= _WIDTH_FOR_LOOPS:
        loops = (muted(units.count(node.loops) if (node.loops or 0) > 1 else "") for node in nodes)
        columns.insert(-1, [muted("loops"), *loops])
    return [_aligned(column) for column in columns]


def _estimate(node: Node) -> Line:
    text = units.count(node.estimated_rows)
    if node.misjudged:
        return Span(f"{'≫' if node.misjudged > 1 else '≪'} {text}", "warn")
    return text if node.rows is None else muted(text)


def _buffers(node: Node) -> Line:
    """Pages found in shared buffers, then those that were not."""
    parts = [
        Span(units.count(pages) + suffix, "warn" if suffix else "plain")
        for pages, suffix in (
            (node.buffers_hit, ""),
            (node.buffers_read, " read"),
            (node.buffers_spilled, " temp"),
        )
        if pages
    ]
    return [[muted("+" if position else ""), part] for position, part in enumerate(parts)]


def _aligned(column: list[Line]) -> list[list[Span]]:
    cells = [spans(cell) for cell in column]
    widest = max(map(width_of, cells))
    return [fit(cell, widest + 1, right=True) for cell in cells]
