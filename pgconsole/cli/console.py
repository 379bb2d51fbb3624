"""The console and the demo."""

from pgconsole.cli.common import group

app = group()


def open_console(dsn: str | None, *, read_only: bool) -> None:
    raise NotImplementedError
