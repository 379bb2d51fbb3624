"""Hides what looks like a secret in a payload or a result, before it is shown."""

import functools
import re
from typing import Any

from pgconsole.db.work import Row

MASK = "••••••"
_DEEPEST = 100

_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[a-zA-Z])(?=\d)|[\W_]+")
_SECRET_NAME = re.compile(
    r"""password|passwd|passphrase|passcode|secret|credential|authorization|cookie|token(?!s|iz)
    |(?<!max_)(?:access|api|auth|refresh|device|push)_?tokens
    |(?:access|api|app|auth|client|encryption|license|master|private|session|signing|ssh|stripe)_?key
    |card_?(?:number|no|num)|credit_?card|connection_?string|session_?id
    |(?:access|auth|backup|login|mfa|recovery|reset|security|verification)_?code
    |(?:^|_)(?:auth|bearer|cvc|cvv|dsn|iban|jwt|otp|pass|pin|pw|pwd|sig|signature|ssn|totp)(?:_|$)""",
    re.VERBOSE,
)
# Each begins at a fixed mark or at the start of a run, so that no text takes more than linear time.
_SECRET_TEXT = re.compile(
    r"""(?P<lead>://[^\s:/@]{0,200}:)[^\s/]{1,500}(?=@)
    |(?P<scheme>\b(?:Bearer|Basic)\ )(?=[A-Za-z]*[\d=._-]|[A-Za-z]{20})[\w.~+/=-]{8,}
    |(?<![\w-])eyJ[\w-]{8,}\.[\w-]+\.[\w-]*
    |\b(?:[sr]k_(?:live|test)_|sk-|whsec_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|AKIA|AIza)[\w-]{12,}
    |-----BEGIN\ [A-Z\ ]{0,30}PRIVATE\ KEY(?s:.*)""",
    re.VERBOSE,
)
_NAME_IN_TEXT = re.compile(r"""(?<![\w-])([\w-]{2,60})(?:=["']?|["']: ?["'])""")
_VALUE_IN_TEXT = re.compile(r"""(?<=")[^"]+|(?<=')[^']+|[^\s&;"']+""")


def mask(value: Any) -> Any:
    """A copy of a JSON value without the fields named like secrets, or the text shaped like one."""
    return _mask(value, 0)


def mask_column(rows: list[Row], index: int) -> list[Row]:
    """For an error's message, which often quotes the URL or the header that caused it."""
    masked = {text: mask(text) for text in {row[index] for row in rows}}
    return [(*row[:index], masked[row[index]], *row[index + 1 :]) for row in rows]


def _mask(value: Any, depth: int) -> Any:
    if isinstance(value, str):
        return _mask_text(value)
    if not isinstance(value, dict | list | tuple):
        return value
    if depth == _DEEPEST:
        return MASK
    if isinstance(value, dict):
        labelled = isinstance(value.get("name"), str) and _is_secret(value["name"][-100:])
        return {
            name: _hide(item)
            if _is_secret(str(name)[-100:]) or (labelled and name == "value")
            else _mask(item, depth + 1)
            for name, item in value.items()
        }
    if len(value) == 2 and isinstance(value[0], str) and _is_header(value[0]):
        return [value[0], _hide(value[1])]
    return [_mask(item, depth + 1) for item in value]


def _hide(value: Any) -> Any:
    """That a secret is missing is often the fault being looked for."""
    return value if value is None or value == "" or isinstance(value, bool) else MASK


def _is_header(text: str) -> bool:
    return re.fullmatch(r"[A-Za-z-]{1,60}", text) is not None and _is_secret(text)


@functools.lru_cache(4096)
def _is_secret(name: str) -> bool:
    return _SECRET_NAME.search(_WORD_BREAK.sub("_", name).lower()) is not None


def _mask_text(text: str) -> str:
    """Covers URLs, query strings, command lines and JSON held in a string."""
    text = _SECRET_TEXT.sub(lambda found: (found["lead"] or found["scheme"] or "") + MASK, text)
    pieces, done = [], 0
    for named in _NAME_IN_TEXT.finditer(text):
        if named.start() < done or not (_is_secret(named[1]) or named[1] == "key"):
            continue
        if secret := _VALUE_IN_TEXT.match(text, named.end()):
            pieces += [text[done : named.end()], MASK]
            done = secret.end()
    return "".join([*pieces, text[done:]])
