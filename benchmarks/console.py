"""The console in a real pseudo-terminal, on a huge database.

CONSOLE_JOBS, CONSOLE_KEYS and CONSOLE_SOAK_MINUTES in the environment change the sizes.
"""

import contextlib
import functools
import itertools
import os
import random
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator

import psutil
import psycopg

from benchmarks.harness import percentile, postgres, run_cases
from benchmarks.job_table import load_jobs
from pgconsole import Client
from tests.terminal import Terminal

JOBS = int(os.environ.get("CONSOLE_JOBS", 5_000_000))
KEYS = int(os.environ.get("CONSOLE_KEYS", 1_000_000))
SOAK_MINUTES = float(os.environ.get("CONSOLE_SOAK_MINUTES", 20))
LOAD = 20_000
_PRESSES = 40
_lifetime = contextlib.ExitStack()


@functools.cache
def database() -> Client:
    dsn = _lifetime.enter_context(postgres()).dsn()
    pg = _lifetime.enter_context(Client(dsn, sweep=False))
    with psycopg.connect(dsn, autocommit=True) as connection:
        load_jobs(connection, JOBS)
        for start in range(0, KEYS, 50_000):
            numbers = range(start, min(start + 50_000, KEYS))
            pg.cache.set_many({f"space{n % 12}:{n}": {"n": n} for n in numbers}, 86400)
            pg.limits.hit_many([f"10.{n >> 16}.{n >> 8 & 255}.{n & 255}" for n in numbers], "100/day")
        pg.limits.hit_many([f"198.51.100.{n % 20}" for n in range(5000)], "100/day")
        pg.sweep()
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
    print(f"The console at 140×44, with {JOBS:,} jobs, {KEYS:,} limiter keys and {KEYS:,} cache entries")
    return pg


def show(what: str, figure: float, unit: str) -> None:
    print(f"  {what:<62}{figure:10.1f} {unit}", flush=True)


@contextlib.contextmanager
def console() -> Iterator[Terminal]:
    with Terminal("--dsn", database().database.dsn) as terminal:
        terminal.see("webhooks", "LIVE")
        terminal.read(3)
        yield terminal


@contextlib.contextmanager
def process(*arguments: str) -> Iterator[None]:
    environment = os.environ | {"PGCONSOLE_DSN": database().database.dsn}
    with subprocess.Popen([sys.executable, "-m", *arguments], env=environment) as child:
        try:
            yield
        finally:
            child.terminate()


def worker() -> contextlib.AbstractContextManager[None]:
    return process("pgconsole", "worker", "benchmarks.console_app:pg", "-q", "load", "-c", "2000", "--quiet")


def finished() -> int:
    return database().jobs.count("succeeded queue:load")


def started() -> int:
    """Plus a constant. Unlike `finished`, it does not fall when old jobs are pruned."""
    newest, waiting = database().jobs.pin("ready queue:load")
    return (newest.max_id or 0) - waiting


@contextlib.contextmanager
def load() -> Iterator[None]:
    with worker(), process("benchmarks.console_app", str(LOAD)):
        before = started()
        while started() < before + 2 * LOAD:
            time.sleep(0.2)
        began, before = time.monotonic(), started()
        yield
        show("the load that was reached", (started() - before) / (time.monotonic() - began), "jobs/s")


def milliseconds_until(terminal: Terminal, began: float, shown: Callable[[], object]) -> float:
    """Output is stamped as it arrives and drawn afterwards, so that drawing it here is not timed."""
    seen_at = None
    while seen_at is None:
        assert time.perf_counter() - began < 30, terminal.text
        for arrived, chunk in terminal.record(0.25):
            terminal.draw(chunk)
            seen_at = seen_at or (arrived if shown() else None)
    return (seen_at - began) * 1000


def press(terminal: Terminal, key: str, shown: Callable[[], object]) -> float:
    terminal.read(random.uniform(0, 0.05))
    began = time.perf_counter()
    terminal.send(key)
    return milliseconds_until(terminal, began, shown)


def launch() -> None:
    dsn, samples = database().database.dsn, []
    for _ in range(5):
        began = time.perf_counter()
        with Terminal("--dsn", dsn) as terminal:
            samples.append(milliseconds_until(terminal, began, lambda: "webhooks" in terminal.text))
    show("launch to the first screen with data, median", statistics.median(samples), "ms")


def events() -> None:
    pg, samples = database(), []
    with console() as terminal:
        for number in range(100):
            terminal.read(random.uniform(0, 0.1))
            job_id = pg.jobs.enqueue(f"ping{number % 8}", queue="probe", delay=86400)
            began, mark = time.perf_counter(), f"#{job_id}"
            samples.append(milliseconds_until(terminal, began, lambda mark=mark: mark in terminal.text))
    show("commit to the event on screen, p95", percentile(samples, 95), "ms")


def _time_keys(terminal: Terminal, when: str) -> None:
    def cursor_row() -> str | None:
        return (row := re.search(r"^ ›\s+(\d+)", terminal.text, re.MULTILINE)) and row[1]

    def to_another_row(key: str) -> float:
        before = cursor_row()
        return press(terminal, key, lambda: cursor_row() not in (before, None))

    tabs = {
        "2": "error or payload",
        "3": "▸ Workers",
        "4": "▸ Hot",
        "5": "Hit ratio",
        "7": "▸ Problems",
        "1": "Needs you",
    }
    turns = itertools.islice(itertools.cycle(tabs.items()), 2 * _PRESSES)
    switches = [press(terminal, key, lambda mark=mark: mark in terminal.text) for key, mark in turns]
    show(f"key to repaint {when}: switching tab, p95", percentile(switches, 95), "ms")
    terminal.send("12")
    terminal.read(0.5)
    terminal.send(f"/\x15max_id:{JOBS // 2}\r")
    terminal.until(lambda: cursor_row() == str(JOBS // 2))
    show(
        f"key to repaint {when}: moving, p95",
        percentile([to_another_row("j") for _ in range(_PRESSES)], 95),
        "ms",
    )
    show(
        f"key to repaint {when}: a page of jobs, p95",
        percentile([to_another_row("l") for _ in range(_PRESSES)], 95),
        "ms",
    )


def keys() -> None:
    with console() as terminal:
        _time_keys(terminal, "at rest")
    with console() as terminal, load():
        _time_keys(terminal, "under load")


def cpu_seconds(terminal: Terminal) -> float:
    return float(sum(psutil.Process(terminal.process.pid).cpu_times()[:2]))


def _share_of_a_core(terminal: Terminal, seconds: float = 30) -> float:
    before = cpu_seconds(terminal)
    terminal.record(seconds)
    return 100 * (cpu_seconds(terminal) - before) / seconds


def cpu() -> None:
    with console() as terminal:
        show("CPU on the Overview, idle", _share_of_a_core(terminal), "%")
        with load():
            show("CPU on the Overview, under load", _share_of_a_core(terminal), "%")


def _drain(terminals: list[Terminal], jobs: int = 300_000) -> tuple[float, float]:
    """Jobs a second: as it is, and with the consoles' share of the machine given back."""
    pg = database()
    pg.queues.pause("load")
    for _ in range(jobs // 50_000):
        pg.jobs.enqueue_many("tick", [{"n": 0}] * 50_000, queue="load")
    goal, spent, began = (
        finished() + pg.jobs.count("ready queue:load"),
        sum(map(cpu_seconds, terminals)),
        time.monotonic(),
    )
    pg.queues.resume("load")
    while finished() < goal:
        time.sleep(0.05)
        for terminal in terminals:
            terminal.record(0)
    seconds, spent = time.monotonic() - began, sum(map(cpu_seconds, terminals)) - spent
    return jobs / seconds, jobs / (seconds - spent / (os.cpu_count() or 1))


def five_consoles() -> None:
    alone, watched = [], []
    with worker():
        _drain([], 50_000)
        for _ in range(5):
            alone.append(_drain([])[0])
            with contextlib.ExitStack() as stack:
                terminals = [
                    stack.enter_context(Terminal("--dsn", database().database.dsn)) for _ in range(5)
                ]
                for terminal in terminals:
                    terminal.see("webhooks", "LIVE")
                    terminal.read(1)
                watched.append(_drain(terminals))
    show("a worker's drain with no console", statistics.median(alone), "jobs/s")
    show("with five consoles on the same cores", statistics.median(raw for raw, _ in watched), "jobs/s")
    show("the same, the consoles' own CPU aside", statistics.median(net for _, net in watched), "jobs/s")


def memory() -> None:
    database().configure("job_retention", "2 minutes")
    with console() as terminal, load():
        for key in "2345671":
            terminal.send(key if key != "7" else "\x1b")
            terminal.read(1)
        terminal.see("Needs you")
        for quarter in range(5):
            terminal.record(0.1)
            megabytes = psutil.Process(terminal.process.pid).memory_info().rss / 2**20
            show(f"memory after {SOAK_MINUTES * quarter / 4:g} minutes of load", megabytes, "MB")
            for _ in range(round(SOAK_MINUTES * 15) if quarter < 4 else 0):
                terminal.record(1)


if __name__ == "__main__":
    with _lifetime:
        run_cases(launch, events, keys, cpu, five_consoles, memory)
