"""The palettes. Colour marks state, and a word or a sign always says the same."""

from dataclasses import dataclass, replace

from rich.style import Style
from textual.theme import BUILTIN_THEMES, Theme


@dataclass(frozen=True, slots=True)
class Palette:
    theme: Theme
    tones: dict[str, Style]
    cursor: Style
    resting_cursor: Style
    """The cursor of a table that is not in focus."""


def _palette(name: str, *, dark: bool, **colour: str) -> Palette:
    theme = Theme(
        name=name,
        dark=dark,
        primary=colour["accent"],
        accent=colour["accent"],
        secondary=colour["muted"],
        success=colour["good"],
        warning=colour["warn"],
        error=colour["bad"],
        foreground=colour["text"],
        background=colour["page"],
        surface=colour["band"],
        panel=colour["cursor"],
    )
    tones = {tone: Style(color=colour[tone]) for tone in ("muted", "rule", "good", "warn", "bad", "accent")}
    tones |= {
        "plain": Style(color=colour["text"]),
        "strong": Style(color=colour["strong"], bold=True),
        "key": Style(color=colour["accent"], bold=True),
        "match": Style(color=colour["warn"], bold=True, underline=True),
        "view": Style(color=colour["accent"], bold=True, underline=True),
        "selected": Style(color=colour["page"], bgcolor=colour["accent"], bold=True),
        "alarm": Style(color=colour["page"], bgcolor=colour["bad"], bold=True),
    }
    return Palette(theme, tones, Style(bgcolor=colour["cursor"]), Style(bgcolor=colour["band"]))


DARK = _palette(
    "dark",
    dark=True,
    page="#12161d",
    band="#1a202a",
    cursor="#27344a",
    rule="#333d4d",
    muted="#8793a5",
    text="#ccd4e0",
    strong="#f0f4fa",
    accent="#74aef2",
    good="#7fc98f",
    warn="#e5b967",
    bad="#f2818a",
)
LIGHT = _palette(
    "light",
    dark=False,
    page="#fcfcfa",
    band="#eff1f3",
    cursor="#d9e6f8",
    rule="#ccd2da",
    muted="#606b7a",
    text="#29313d",
    strong="#0d1219",
    accent="#1a60b8",
    good="#1c7538",
    warn="#8f5c00",
    bad="#bf2836",
)
# For NO_COLOR: the terminal's own two colours, and weight instead of hue.
PLAIN = Palette(
    replace(BUILTIN_THEMES["ansi-dark"], name="plain"),
    dict.fromkeys(DARK.tones, Style())
    | dict.fromkeys(("strong", "key", "bad"), Style(bold=True))
    | dict.fromkeys(("selected", "alarm"), Style(reverse=True, bold=True))
    | dict.fromkeys(("match", "view"), Style(bold=True, underline=True))
    | {"rule": Style(dim=True)},
    Style(reverse=True),
    Style(),
)
PALETTES = {palette.theme.name: palette for palette in (DARK, LIGHT, PLAIN)}
