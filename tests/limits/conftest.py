import pytest


class Clock:
    """Replaces the limiter's clock, in this test's database, with one that moves only when told to."""

    def __init__(self, conn):
        self._conn = conn
        self.now = 1_800_000_000.0  # The start of a minute.
        conn.execute(
            "CREATE TABLE public.clock AS SELECT 1.8e9::float8 AS t; CREATE INDEX ON public.clock (t)"
        )
        conn.execute(
            "CREATE OR REPLACE FUNCTION pgconsole.limit_clock() RETURNS float8"
            " LANGUAGE sql AS 'SELECT t FROM public.clock WHERE t > 0'"
        )

    def advance(self, seconds):
        self.now += seconds
        self._conn.execute("UPDATE public.clock SET t = %s", [self.now])


@pytest.fixture
def clock(conn):
    return Clock(conn)
