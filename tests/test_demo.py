import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from psycopg.conninfo import conninfo_to_dict

from pgconsole import Client
from tests.support import eventually, execute
from tests.terminal import Terminal


def alive(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state) and not state.startswith("Z")


def test_the_demo_from_hung_job_to_success_to_nothing_left(dsn):
    with Terminal("demo", environment={"PGCONSOLE_DSN": dsn, "PGHOSTADDR": "not an address"}) as terminal:
        terminal.see("export_orders hung for", "send_reciept (send_receipt?)", "198.51.100.9", "price")
        folder = Path(re.search(r"host=(\S+)", terminal.output.decode(errors="replace"))[1])
        assert folder.stat().st_mode & 0o077 == 0
        assert "no worker" not in terminal.text
        terminal.send("g")
        terminal.until(lambda: re.search("›.*export_orders hung", terminal.text))
        terminal.send("S")
        terminal.see("_query_warehouse")
        terminal.send("q")
        terminal.until(lambda: "_query_warehouse" not in terminal.text)
        terminal.send("r")
        terminal.see("may still be running")
        terminal.send("y")
        terminal.see("(export_orders) succeeded")
        terminal.send("q")
        assert terminal.exit_status() == 0
    assert not folder.exists()
    assert execute(dsn, "SELECT count(*) FROM pgconsole.all_jobs") == [(0,)]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGHUP, signal.SIGKILL])
def test_headless_serves_and_leaves_nothing_behind(ending):
    command = [sys.executable, "-m", "pgconsole", "demo", "--headless"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True) as demo:
        try:
            dsn = demo.stdout.readline().strip()
            assert execute(dsn, "SHOW listen_addresses") == [("",)]
            with Client(dsn) as pg:
                eventually(lambda: len(pg.workers.list()) == 3 and pg.jobs.count("succeeded"))
                pids = [worker.pid for worker in pg.workers.list()]
        finally:
            os.killpg(demo.pid, ending)
    eventually(lambda: not Path(conninfo_to_dict(dsn)["host"]).exists() and not any(map(alive, pids)))
