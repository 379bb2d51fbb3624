"""Search options as people type them."""

import re
from collections.abc import Iterable
from typing import Any

from pgconsole.db.values import from_json
from pgconsole.errors import InvalidInput


def parse_names(texts: Iterable[str]) -> list[str]:
    """Each text holds one name, or several with commas between."""
    return [name.strip() for text in texts for name in text.split(",") if name.strip()]


def parse_fields(texts: Iterable[str]) -> dict[str, float]:
    """`title=2, body`, or `title:2`."""
    fields = {}
    for field in parse_names(texts):
        name, _, weight = re.sub(r":(?=[\d.]+$)", "=", field).partition("=")
        try:
            fields[name.strip()] = float(weight or 1)
        except ValueError:
            raise InvalidInput(f"{field!r} is not a field and its weight; write it like title=2") from None
    return fields


def parse_filter(text: str | None) -> dict[str, Any] | None:
    if not text or not text.strip():
        return None
    wanted = from_json(text, "the filter") if text.lstrip().startswith("{") else None
    if not isinstance(wanted, dict):
        raise InvalidInput('the filter must be a JSON object, such as {"status": "published"}')
    return wanted
