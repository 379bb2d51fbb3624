"""Writes a list's records to a file."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import msgspec

from pgconsole import printable
from pgconsole.db.values import pretty_json
from pgconsole.errors import InvalidInput


def export(records: Sequence[object], path: Path) -> None:
    """As CSV or JSON, by the name's ending. Never overwrites."""
    if path.suffix.lower() not in (".csv", ".json"):
        raise InvalidInput("the file's name must end in .csv or .json")
    rows = [
        row if isinstance(row, dict) else {"value": row}
        for row in msgspec.to_builtins(list(records), enc_hook=str)
    ]
    try:
        with open(path, "x", encoding="utf-8", newline="") as file:
            if path.suffix.lower() == ".json":
                file.write(printable.json_text(pretty_json(rows)) + "\n")
                return
            writer = csv.DictWriter(file, list({name: None for row in rows for name in row}))
            writer.writeheader()
            writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in rows)
    except OSError as error:
        raise InvalidInput(f"cannot write {path}: {error.strerror}") from None


def _csv_cell(value: Any) -> Any:
    if isinstance(value, dict | list | tuple):
        return pretty_json(value, one_line=True)
    # A spreadsheet would run these as formulas.
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )
