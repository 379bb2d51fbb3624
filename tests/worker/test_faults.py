from benchmarks.faults import FaultRun


def test_the_promises_hold_under_every_fault(own_server, tmp_path):
    run = FaultRun(own_server, own_server.dsn("app", "owner"), tmp_path)
    broken = run.run(jobs=5_000, rounds=1, seconds_each=0.3)
    assert broken == dict.fromkeys(broken, 0)
    assert len(run.acknowledged) == 5_000
