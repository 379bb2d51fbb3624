"""A worker as a process: finding the application, signals, and replacing itself."""

import contextlib
import importlib
import logging
import os
import signal
import sys
import threading
import time
import traceback
from typing import Any, NoReturn

from pgconsole import printable
from pgconsole.errors import Error, InvalidInput, Unavailable
from pgconsole.jobs.tasks import TaskRegistry
from pgconsole.jobs.worker.lifecycle import Worker
from pgconsole.jobs.worker.line import log

SUPERVISION = "PGCONSOLE_SUPERVISION"
"""The supervisor's process id and this process's seat, set for the processes that it starts."""
_REPLACEMENT = "PGCONSOLE_REPLACEMENT"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)


def load_client(target: str) -> TaskRegistry[Any]:
    """The client that `module:attribute` names. The current folder is searched first."""
    name, _, attribute = target.partition(":")
    name = name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not all(part.isidentifier() for part in name.replace("-", "_").split(".")):
        raise InvalidInput(f"{target!r} is not a module and its client; write it like myapp.tasks:pg")
    sys.path.insert(0, os.getcwd())
    try:
        module = importlib.import_module(name)
    except (Exception, SystemExit) as error:
        raise Error(f"cannot import {name}: {_cause(error)}") from None
    client = getattr(module, attribute or "pg", None)
    if not isinstance(client, TaskRegistry):
        clients = [key for key, value in vars(module).items() if isinstance(value, TaskRegistry)]
        hint = f"try {name}:{clients[0]}" if clients else "name a pgconsole.Client or AsyncClient"
        raise InvalidInput(f"{name} has no client called {attribute or 'pg'}; {hint}")
    if not client.tasks:
        raise InvalidInput(f"{target} has no tasks; have {name} import the modules that use @pg.task")
    return client


def _cause(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({frames[-1].filename}:{frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


class _WithTracebacks(logging.Formatter):
    def formatException(self, info: Any) -> str:
        return printable.block(super().formatException(info))


class _WithoutTracebacks(logging.Formatter):
    """A job's traceback is stored with the job."""

    def formatException(self, _: object) -> str:
        return ""

    def format(self, record: logging.LogRecord) -> str:
        if record.name != log.name:
            return logging.Formatter(self._fmt).format(record)
        return super().format(record).rstrip("\n")


def start_logging(level: int, *, tracebacks: bool) -> None:
    """An application that has set up logging keeps its own handlers."""
    layout = "%(asctime)s [%(process)d] %(levelname)s %(message)s"
    handler = logging.StreamHandler()
    handler.setFormatter((_WithTracebacks if tracebacks else _WithoutTracebacks)(layout))
    logging.basicConfig(level=level, handlers=[handler])
    if not log.level:
        log.setLevel(level)


def serve(worker: Worker, supervisor: int | None, environment: dict[str, str], folder: str) -> None:
    """Run the worker. A replacement starts with `environment`, in `folder`."""
    signalled = False

    def on_signal(number: int, _: object) -> None:
        nonlocal signalled
        # A supervised process may hear one request twice: from the terminal, and from the supervisor.
        insistent = number == signal.SIGQUIT or (signalled and supervisor is None)
        signalled = True
        worker.stop(f"got {signal.Signals(number).name}", at_once=insistent)

    def outlive_nobody() -> None:
        while os.getppid() == supervisor:
            time.sleep(0.2)
        worker.stop("the supervisor is gone")

    handle_stop_signals(on_signal)
    if supervisor:
        threading.Thread(target=outlive_nobody, name="pgconsole-orphan", daemon=True).start()
    is_replacement = os.environ.pop(_REPLACEMENT, None)
    while True:
        try:
            outcome = worker.run()
            break
        except Unavailable as error:
            # Only a first start fails at once, while somebody is there to read why.
            if signalled or not is_replacement:
                raise
            log.warning("%s", error)
            time.sleep(1)
    if outcome.replace and not signalled:
        _flush()
        os.chdir(folder)
        os.execve(sys.executable, command(), environment | {_REPLACEMENT: "1"})
    if outcome.abandoned:
        _exit_now()


def handle_stop_signals(handler: Any) -> None:
    for number in STOP_SIGNALS:
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, handler)


def command() -> list[str]:
    """What started this process."""
    return [sys.executable, *sys.orig_argv[1:]]


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()


def _exit_now() -> NoReturn:
    _flush()
    os._exit(0)
