"""Any sequence of things that can happen to jobs leaves the database where a simple model says it should be."""

from collections import Counter
from dataclasses import dataclass

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

LIVE = ("scheduled", "ready", "running")
ALLOWANCE = 2
workers, picks = st.integers(0, 1), st.integers(0, 99)


@dataclass
class Job:
    state: str
    priority: int
    key: str | None
    attempt: int = 0
    max_attempts: int = ALLOWANCE
    fence: int = 0
    errors: int = 0
    worker: int | None = None
    cancel_requested: bool = False
    last_error: str | None = None

    def end(self, outcome):
        if outcome == "complete":
            self.state = "succeeded"
        elif outcome in ("snooze", "release"):
            self.attempt -= not self.cancel_requested
            self.state = "scheduled" if outcome == "snooze" else "ready"
        else:
            again_at_once = outcome == "lose" and self.last_error != "lose"
            self.errors, self.last_error = self.errors + 1, outcome
            spent = outcome == "give up" or self.attempt >= self.max_attempts
            self.state = "failed" if spent else "ready" if again_at_once else "scheduled"
        if self.cancel_requested and outcome != "complete":
            self.state = "cancelled"


class LifeCycle(RuleBasedStateMachine):
    def __init__(self, pg, conn):
        super().__init__()
        self.pg, self.conn = pg, conn
        conn.execute(
            "DELETE FROM pgconsole.jobs; DELETE FROM pgconsole.finished_jobs; DELETE FROM pgconsole.queues"
        )
        self.call("""declare_tasks('[{"name": "t", "backoff": 3600}]')""")
        self.workers = [self.call("register_worker('host', 1, '{t}', lease => '1 hour')") for _ in range(2)]
        self.jobs, self.runs = {}, []
        self.paused, self.cap = False, None

    def call(self, function, *params):
        return self.conn.execute(f"SELECT pgconsole.{function}", params).fetchone()[0]

    def having(self, *states):
        return {job_id: job for job_id, job in self.jobs.items() if job.state in states}

    def twin(self, key):
        return next((job_id for job_id, job in self.having(*LIVE).items() if key and job.key == key), None)

    def pick(self, number):
        job_id = list(self.jobs)[number % len(self.jobs)]
        return job_id, self.jobs[job_id]

    @rule(
        priority=st.integers(0, 1),
        later=st.sampled_from([False, False, True]),
        key=st.sampled_from([None, "a"]),
    )
    def enqueue(self, priority, later, key):
        job_id = self.pg.jobs.enqueue(
            "t", priority=priority, delay=3600 * later, unique_key=key, max_attempts=ALLOWANCE
        )
        if twin := self.twin(key):
            assert job_id == twin
        else:
            assert job_id not in self.jobs
            self.jobs[job_id] = Job("scheduled" if later else "ready", priority, key)

    @precondition(lambda self: self.jobs)
    @rule(worker=workers, count=st.integers(1, 3))
    def claim(self, worker, count):
        query = "SELECT id, fence FROM pgconsole.claim_jobs(%s, %s)"
        claimed, ready = (
            self.conn.execute(query, (self.workers[worker], count)).fetchall(),
            self.having("ready"),
        )
        room = (
            0
            if self.paused
            else count
            if self.cap is None
            else max(self.cap - len(self.having("running")), 0)
        )
        most_urgent = sorted((job.priority for job in ready.values()), reverse=True)[: min(count, room)]
        assert [ready[job_id].priority for job_id, _ in claimed] == most_urgent
        for job_id, fence in claimed:
            job = ready[job_id]
            assert (job_id, fence) not in self.runs
            job.state, job.attempt, job.fence, job.worker = "running", job.attempt + 1, fence, worker
        self.runs += claimed

    @precondition(lambda self: self.runs)
    @rule(age=st.integers(0, 3), outcome=st.sampled_from(["fail", "complete", "give up", "snooze"]))
    def report(self, age, outcome):
        """On any run, be it current, superseded or already reported."""
        job_id, fence = self.runs[-1 - age % len(self.runs)]
        function = {
            "complete": "complete_job(%s, %s)",
            "fail": "fail_job(%s, %s, 'Oops', '')",
            "give up": "fail_job(%s, %s, 'Oops', '', retry => false)",
            "snooze": "snooze_job(%s, %s, '1 hour')",
        }[outcome]
        job = self.having("running").get(job_id)
        current = job is not None and job.fence == fence
        assert self.call(function, job_id, fence) == current
        if current:
            job.end(outcome)

    @precondition(lambda self: self.having("running"))
    @rule(worker=workers, outcome=st.sampled_from(["lose", "release"]))
    def take_back(self, worker, outcome):
        held = [job for job in self.having("running").values() if job.worker == worker]
        function = "rescue_worker(%s)" if outcome == "lose" else "release_jobs(%s)"
        assert self.call(function, self.workers[worker]) == len(held)
        self.call("heartbeat(%s)", self.workers[worker])
        for job in held:
            job.end(outcome)

    @precondition(lambda self: self.having("scheduled"))
    @rule()
    def time_passes(self):
        self.conn.execute("UPDATE pgconsole.jobs SET run_at = now() WHERE state = 'scheduled'")
        self.pg.sweep()
        for job in self.having("scheduled").values():
            job.state = "ready"

    @precondition(lambda self: self.jobs)
    @rule(number=picks)
    def cancel(self, number):
        job_id, job = self.pick(number)
        if job.state in LIVE:
            self.pg.jobs.cancel([job_id])
            job.cancel_requested = job.state == "running"
            job.state = "running" if job.cancel_requested else "cancelled"

    @precondition(lambda self: self.having("failed", "cancelled"))
    @rule(number=picks)
    def retry(self, number):
        stopped = list(self.having("failed", "cancelled").items())
        job_id, job = stopped[number % len(stopped)]
        collides = self.twin(job.key) is not None
        assert self.pg.jobs.retry([job_id]).changed == (not collides)
        if not collides:
            job.state, job.cancel_requested = "ready", False
            job.max_attempts = self.pg.jobs.get(job_id).max_attempts
            assert job.max_attempts > job.attempt

    @precondition(lambda self: self.jobs)
    @rule(paused=st.sampled_from([False, False, True]), cap=st.sampled_from([None, 1, 2]))
    def configure(self, paused, cap):
        (self.pg.queues.pause if paused else self.pg.queues.resume)("default")
        self.pg.queues.limit("default", cap)
        self.paused, self.cap = paused, cap

    @invariant()
    def the_tables_and_the_counts_match_the_model(self):
        rows = self.conn.execute(
            "SELECT id, state, attempt, jsonb_array_length(errors) FROM pgconsole.all_jobs ORDER BY 1"
        )
        assert rows.fetchall() == [
            (job_id, job.state, job.attempt, job.errors) for job_id, job in self.jobs.items()
        ]
        counts = self.conn.execute("SELECT state, jobs FROM pgconsole.job_counts").fetchall()
        assert dict(counts) == Counter(job.state for job in self.jobs.values())


def test_the_life_cycle_of_jobs(pg, conn):
    run_state_machine_as_test(
        lambda: LifeCycle(pg, conn), settings=settings(max_examples=30, stateful_step_count=40)
    )
