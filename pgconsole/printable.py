"""The one place where stored text becomes safe to show on a terminal."""

_CONTROL_PICTURES = {code: chr(0x2400 + code) for code in range(0x20)} | {0x7F: "␡"}
# C1 controls start escape sequences; the rest reorder or break the line, or cannot be encoded.
_ESCAPED = {
    code: f"\\u{code:04x}"
    for span in ((0x80, 0xA0), (0x2028, 0x202F), (0x2066, 0x206A), (0xD800, 0xE000))
    for code in range(*span)
}
_IN_LINE = _CONTROL_PICTURES | _ESCAPED | {ord("\n"): "↵", ord("\t"): " "}
_IN_BLOCK = _IN_LINE | {ord("\n"): "\n", ord("\t"): "    "}


def line(value: object, limit: int = 2_000) -> str:
    """One line with no control characters, cut at `limit` characters."""
    text = str(value)
    return text[:limit].translate(_IN_LINE) + ("…" if len(text) > limit else "")


def block(value: object, limit: int = 50_000) -> str:
    """Like `line`, keeping line breaks."""
    text = str(value).replace("\r\n", "\n")
    rest = f"\n… {len(text) - limit:,} more characters" if len(text) > limit else ""
    return text[:limit].translate(_IN_BLOCK) + rest


def json_text(text: str) -> str:
    """The same JSON, with the controls that an encoder leaves raw written as escapes."""
    return text.translate(_ESCAPED)
