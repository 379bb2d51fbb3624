"""Reads the manual's pages. As a program, runs one page's Python and SQL blocks from top to bottom."""

import ast
import asyncio
import inspect
import os
import re
import subprocess
import sys
import textwrap
import types
from pathlib import Path
from typing import NamedTuple

_FENCED = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    code: str
    lines_above: int


def blocks(page):
    text = page.read_text()
    return [
        Block(found[1], textwrap.dedent(found[2]), text.count("\n", 0, found.start(2)))
        for found in _FENCED.finditer(text)
    ]


def prose(page):
    return _FENCED.sub("", page.read_text())


def run_blocks(page, psql):
    module = sys.modules["myapp"] = types.ModuleType("__main__")
    with asyncio.Runner() as loop:
        for block in blocks(page):
            source = "\n" * block.lines_above + block.code  # Errors then give the page's own line numbers.
            if block.language == "python":
                code = compile(source, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(awaiting := eval(code, vars(module))):
                    loop.run(awaiting)
            elif block.language == "sql":
                options = ["--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file=-", os.environ["PGCONSOLE_DSN"]]
                subprocess.run(
                    [psql, *options], input=source, text=True, stdout=subprocess.DEVNULL, check=True
                )


if __name__ == "__main__":
    run_blocks(Path(sys.argv[1]), sys.argv[2])
