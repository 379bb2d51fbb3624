from pgconsole.db.server import PrivateServer


class Standby(PrivateServer):
    """Streams from `primary` through a slot, and tells it what its queries still need."""

    def __init__(self, primary, slot):
        super().__init__({"hot_standby_feedback": "on", "wal_receiver_status_interval": "1s"})
        self._primary, self._slot = primary, slot

    def create_cluster(self):
        self.run(
            "pg_basebackup",
            *("--dbname", self._primary.dsn(), "--pgdata", self.data, "--checkpoint=fast", "--no-sync"),
            *("--write-recovery-conf", "--create-slot", "--slot", self._slot),
        )
