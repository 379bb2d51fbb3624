"""What only a real terminal shows."""

import base64
import re
import subprocess
import sys

from tests.jobs.support import add
from tests.terminal import Terminal


def test_no_color_copying_and_quitting(dsn, conn):
    add(conn, "failed", task="colourless")
    with Terminal("--dsn", dsn, environment={"NO_COLOR": "1"}, size=(80, 24)) as terminal:
        terminal.see("1 colourless failed")
        cells = [cell for line in terminal.screen.buffer.values() for cell in line.values()]
        assert {(cell.fg, cell.bg) for cell in cells} == {("default", "default")}
        assert terminal.screen.buffer[4][10].reverse  # The cursor's line.
        terminal.send("y")
        copied = terminal.until(lambda: re.search(rb"\x1b\]52;c;(.*?)\a", terminal.output))
        assert b"1 colourless failed" in base64.b64decode(copied[1])
        terminal.send("q")
        assert terminal.exit_status() == 0


def test_it_ends_when_the_terminal_vanishes_without_a_signal(dsn):
    with Terminal("--dsn", dsn, controlling=False) as terminal:
        terminal.see("Nothing needs you")
        terminal.hang_up()
        assert terminal.process.wait(30) != 0


CRASH = """
import sys
from pgconsole.tui.app import Console
from pgconsole.tui.panes.overview import Overview
async def load(self):
    dsn = self.pg.database.dsn
    raise RuntimeError("a bug")
Overview.load = load
console = Console(sys.argv[1])
console.run(headless=True)
sys.exit(console.return_code)
"""


def test_a_crash_report_holds_no_local_variables(dsn):
    done = subprocess.run(
        [sys.executable, "-c", CRASH, dsn + "&password=hunter2"], capture_output=True, text=True
    )
    assert done.returncode == 1
    assert "a bug" in done.stderr
    assert "hunter2" not in done.stdout + done.stderr


def test_without_a_terminal_or_a_server_it_says_so(cli):
    assert "needs a terminal" in cli(status=1).stderr
    error = cli("--dsn", "host=/nonexistent password=hunter2", status=1).stderr
    assert error.startswith("pgconsole: cannot connect") and error.count("\n") == 1
    assert "hunter2" not in error


def test_keys_that_arrive_in_a_burst_keep_their_meaning(dsn, pg, conn):
    add(conn, "failed", task="render")
    with Terminal("--dsn", dsn) as terminal:
        terminal.see("1 render failed")
        terminal.send("2")
        terminal.see("Job 1")
        terminal.send("/task:render\r")
        terminal.see("/ task:render", "1 match")
        terminal.send("/\x15queue:defaultt\x7f\r")
        terminal.see("/ queue:default", "1 match")
    assert pg.jobs.count("failed") == 1
