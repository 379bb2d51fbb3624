"""What the suites share: a server, taking turns, and printing."""

import argparse
import contextlib
import os
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import psycopg

from pgconsole.db.install import install
from pgconsole.db.server import PrivateServer, forget_environment

SETTINGS = {"shared_buffers": "1GB", "max_wal_size": "8GB", "max_connections": 200}
_DATA = os.environ.get("PGCONSOLE_BENCH_DATA")  # Starting a server clears such variables.


class Skipped(Exception):
    pass


def public_data(name: str) -> Path:
    if not _DATA:
        raise Skipped(f"set PGCONSOLE_BENCH_DATA to the folder that holds {name}")
    return Path(_DATA, name)


@contextlib.contextmanager
def postgres(*, slow_disk: bool = False, settings: Mapping[str, object] = {}) -> Iterator[PrivateServer]:
    """A durable server on TCP loopback, with the schema in `server.dsn()`."""
    forget_environment()
    with contextlib.ExitStack() as stack:
        environment = {"LD_PRELOAD": str(stack.enter_context(_slow_disk()))} if slow_disk else {}
        server = stack.enter_context(
            PrivateServer({**SETTINGS, **settings}, tcp=True, environment=environment)
        )
        with psycopg.connect(server.dsn(), autocommit=True) as connection:
            install(connection)
        yield server


@contextlib.contextmanager
def _slow_disk() -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)  # The server may run as another user.
        library, source = Path(folder, "slow_disk.so"), Path(__file__).with_name("slow_disk.c")
        subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source], check=True)
        yield library


def alternate(sides: Mapping[str, Callable[[], float]], rounds: int = 3) -> dict[str, float]:
    """Measure each side in turn, `rounds` times over, and give each one's median."""
    samples: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(rounds):
        for name, measure in sides.items():
            samples[name].append(measure())
    return {name: statistics.median(figures) for name, figures in samples.items()}


def milliseconds(call: Callable[[], object], times: int = 15) -> float:
    """The median."""
    return statistics.median(timeit.repeat(call, "gc.enable()", number=1, repeat=times)) * 1000


def percentile(samples: Sequence[float], percent: int) -> float:
    return statistics.quantiles(samples, n=100, method="inclusive")[percent - 1]


def report(work: str, figures: Mapping[str, float], unit: str, *, lower_is_better: bool = False) -> None:
    """Print the figures, and how many times better than each of the others the first one is."""
    print(work)
    ours = next(iter(figures.values()))
    for position, (name, figure) in enumerate(figures.items()):
        ratio = (
            f"{figure / ours if lower_is_better else ours / figure:8.2f}×"
            if position and ours and figure
            else ""
        )
        shown = f"{figure:,.0f}" if figure >= 1000 else f"{figure:.3g}"
        print(f"  {name:<48}{shown:>12} {unit:<8}{ratio}", flush=True)


def run_cases(*cases: Callable[[], None]) -> None:
    """A suite's entry point: runs the cases named on the command line, or all of them."""
    by_name = {case.__name__: case for case in cases}
    parser = argparse.ArgumentParser()
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(by_name))
    chosen = parser.parse_args().cases or list(by_name)
    if unknown := set(chosen) - set(by_name):
        parser.error(f"no case {', '.join(sorted(unknown))}; choose from {', '.join(by_name)}")
    for name in chosen:
        try:
            by_name[name]()
        except Skipped as reason:
            print(f"{name}: skipped; {reason}")
