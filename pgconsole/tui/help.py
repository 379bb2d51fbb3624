"""The help page, made from the keys that work in the pane in view."""

from textual.screen import Screen

from pgconsole.tui.chrome import keys
from pgconsole.tui.text import Line, Span, heading, muted

_EVERYWHERE = (
    ("1 to 7", "switch tab; again for its next view"),
    ("[ ]", "previous or next view of this tab"),
    ("tab", "next panel"),
    ("j k g G", "down, up, top, bottom; the arrow and page keys work too"),
    (": ctrl+p", "command palette"),
    ("t", "light or dark"),
    ("q", "quit"),
)
_MOVING = ("move", "page", "cursor_", "delete_", "scroll_")


def help_page(screen: Screen[object], name: str, purpose: str, notes: list[str]) -> list[Line]:
    here = [
        (key, binding.tooltip or binding.description)
        for key, binding, owner in keys(screen)
        if owner not in (screen, screen.app) and not binding.action.startswith(_MOVING)
    ]
    lines: list[Line] = [heading(name), muted(purpose), ""]
    lines += [[Span(key.ljust(10), "key"), meaning] for key, meaning in here]
    lines += ["", heading("Everywhere")]
    lines += [[Span(key.ljust(10), "key"), meaning] for key, meaning in _EVERYWHERE]
    return lines + [line for note in notes for line in ("", Span(note, "warn"))]
