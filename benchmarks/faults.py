"""Runs jobs while workers are killed and frozen, connections are cut, and PostgreSQL crashes and restarts.

Then checks what the queue promises. BENCH_JOBS and BENCH_ROUNDS set smaller sizes.
"""

import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psycopg

from benchmarks.harness import postgres
from pgconsole import Client, Unavailable
from pgconsole.db.server import PrivateServer

LEASE, BATCH = 3, 200
STATES = ("scheduled", "ready", "running", "succeeded", "failed", "cancelled")
# The last of each queue's workers is never signalled, so none of its jobs has an excuse to run twice.
WORKERS = (("plain", 200), ("transactional", 10), ("plain", 200), ("transactional", 10))


class FaultRun:
    def __init__(self, server: PrivateServer, dsn: str, folder: Path, seed: int = 0) -> None:
        self.server, self.dsn = server, dsn
        self.runs_file, self.log_file = folder / "runs", folder / "log"
        self.pg = Client(dsn)
        self.random = random.Random(seed)
        self.workers: list[subprocess.Popen[bytes]] = []
        self.harmed: set[int] = set()
        self.acknowledged: list[int] = []
        self.turn = 0
        self.seen: Counter[str] = Counter()

    def sql(self, statement: str, *params: object) -> list[Any]:
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(statement, params or None)
            return cursor.fetchall() if cursor.description else []

    def wait_for(self, query: str, *params: object) -> None:
        deadline = time.monotonic() + 60
        while not self.sql(query, *params):
            if time.monotonic() > deadline or any(worker.poll() is not None for worker in self.workers):
                raise AssertionError(f"never came true: {query}\n{self.log_file.read_text()[-5000:]}")
            time.sleep(0.05)

    def start_worker(self, queue: str, slots: int) -> subprocess.Popen[bytes]:
        command = (
            f"-m pgconsole worker benchmarks.faults_app:pg -q {queue} -c {slots} --lease {LEASE} --quiet"
        )
        with self.log_file.open("a") as log:
            return subprocess.Popen(
                [sys.executable, *command.split()],
                env=os.environ | {"PGCONSOLE_DSN": self.dsn, "FAULTS_RUNS": str(self.runs_file)},
                cwd=Path(__file__).parents[1],
                stderr=log,
            )

    def wait_for_workers(self) -> None:
        for worker in self.workers:
            self.wait_for("SELECT 1 FROM pgconsole.workers WHERE pid = %s AND state = 'running'", worker.pid)

    def catch_busy(self) -> int:
        """Stop the next victim at a moment when it holds jobs, and give its place."""
        self.turn += 1
        victim = self.workers[self.turn % 2]
        self.harmed.add(victim.pid)
        holding = "SELECT 1 FROM pgconsole.jobs WHERE state = 'running' AND worker LIKE %s LIMIT 1"
        for _ in range(200):
            victim.send_signal(signal.SIGSTOP)
            if self.sql(holding, f"%:{victim.pid}"):
                break
            victim.send_signal(signal.SIGCONT)
            time.sleep(0.01)
        else:
            victim.send_signal(signal.SIGSTOP)
        return self.turn % 2

    def kill(self) -> None:
        place = self.catch_busy()
        self.workers[place].kill()
        self.workers[place].wait()
        self.workers[place] = self.start_worker(*WORKERS[place])

    def freeze(self) -> None:
        victim = self.workers[self.catch_busy()]
        self.wait_for("SELECT 1 FROM pgconsole.workers WHERE pid = %s AND state = 'lost'", victim.pid)
        victim.send_signal(signal.SIGCONT)

    def cut(self) -> None:
        self.sql("""SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE datname = current_database() AND application_name = 'pgconsole'""")

    def crash(self) -> None:
        self.server.stop(crash=True)
        self.server.start()

    def restart(self) -> None:
        self.server.stop()
        self.server.start()

    def enqueue(self, jobs: int) -> None:
        """A tenth are transactional. A batch that fails is not acknowledged, though it may have committed."""
        for task, count in (("transactional", jobs // 10), ("plain", jobs - jobs // 10)):
            while True:
                with contextlib.suppress(Unavailable):
                    self.acknowledged += self.pg.jobs.enqueue_many(task, [{}] * count, queue=task)
                    break
                time.sleep(0.05)

    @contextlib.contextmanager
    def producing(self, jobs: int, seconds: float) -> Iterator[None]:
        def produce() -> None:
            for done in range(0, jobs, BATCH):
                self.enqueue(min(BATCH, jobs - done))
                time.sleep(seconds * BATCH / jobs)

        producer = threading.Thread(target=produce, daemon=True)
        producer.start()
        yield
        producer.join()

    def run(self, jobs: int, rounds: int, seconds_each: float) -> dict[str, int]:
        """Each round has every fault once. Returns how often each promise was broken."""
        self.runs_file.touch()
        self.sql("CREATE TABLE effects (job bigint)")
        faults: list[Callable[[], None]] = [
            self.kill,
            self.freeze,
            self.cut,
            self.crash,
            self.restart,
        ] * rounds
        self.random.shuffle(faults)
        try:
            self.workers += [self.start_worker(*worker) for worker in WORKERS]
            for number, fault in enumerate(faults):
                self.wait_for_workers()
                with self.producing((jobs + number) // len(faults), seconds_each):
                    time.sleep(self.random.uniform(0, seconds_each / 2))
                    fault()
                self.seen[fault.__name__] += 1
            self.wait_for("SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM pgconsole.jobs)")
            return self.check()
        finally:
            for worker in self.workers:
                worker.kill()
                worker.wait()
            self.pg.close()

    def check(self) -> dict[str, int]:
        runs: dict[int, list[int]] = defaultdict(list)
        for line in self.runs_file.read_text().splitlines():
            job, pid = map(int, line.split())
            runs[job].append(pid)
        rows = self.sql("SELECT id, task, errors FROM pgconsole.finished_jobs WHERE state = 'succeeded'")
        effects = Counter(job for (job,) in self.sql("SELECT job FROM effects"))
        unexcused = 0
        for job, task, errors in rows:
            lost = [int(e["worker"].rpartition(":")[2]) for e in errors if e["type"] == "WorkerLost"]
            # A transaction whose connection is cut rolls back, and its job is retried like any failure.
            rolled_back = len(errors) - len(lost) if task == "transactional" else 0
            unexcused += len(runs[job]) > 1 + rolled_back + sum(pid in self.harmed for pid in lost)
            self.seen.update({"runs rescued": len(lost), "transactions rolled back": rolled_back})
            self.seen["jobs run more than once"] += len(runs[job]) > 1
        counted = Counter({(q.name, s): getattr(q, s) for q in self.pg.queues.list() for s in STATES})
        actual = Counter(
            {
                (q, s): n
                for q, s, n in self.sql("SELECT queue, state, count(*) FROM pgconsole.all_jobs GROUP BY 1, 2")
            }
        )
        succeeded = {job for job, _, _ in rows if runs[job]}
        return {
            "acknowledged jobs that did not run and succeed": len(set(self.acknowledged) - succeeded),
            "transactional jobs without exactly one effect": sum(
                effects[job] != 1 for job, task, _ in rows if task == "transactional"
            ),
            "jobs run twice though their worker was neither killed nor frozen": unexcused,
            "difference between the console's counts and count(*)": (
                (counted - actual) + (actual - counted)
            ).total(),
        }


def main() -> None:
    jobs, rounds = int(os.environ.get("BENCH_JOBS", 200_000)), int(os.environ.get("BENCH_ROUNDS", 4))
    with postgres() as server, tempfile.TemporaryDirectory() as folder:
        run = FaultRun(server, server.dsn(), Path(folder))
        broken = run.run(jobs, rounds, seconds_each=1.5)
    print(f"{len(run.acknowledged):,} acknowledged jobs on {len(WORKERS)} workers")
    for name, count in (*sorted(run.seen.items()), *broken.items()):
        print(f"  {name:<68}{count:>8,}")
    if any(broken.values()):
        sys.exit("a promise was broken")


if __name__ == "__main__":
    main()
