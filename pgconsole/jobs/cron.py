"""When a cron expression next comes round."""

import zoneinfo
from datetime import UTC, datetime, timedelta

from cronsim import CronSim, CronSimError

from pgconsole.errors import InvalidInput

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def next_time(cron: str, timezone: str, after: datetime) -> datetime:
    """In UTC. A fixed time that the clocks skip comes just after the gap; one that they repeat comes once."""
    expression = _NICKNAMES.get(cron.strip().lower(), cron)
    start = (after.astimezone(UTC) - timedelta(minutes=1)).astimezone(_zone(timezone))
    try:
        seconds = sorted(CronSim(expression, start).seconds)
        # cronsim minds clock changes only in five fields, so it is asked for minutes alone.
        minutes = CronSim(" ".join(expression.split()[-5:]), start)
    except CronSimError as error:
        raise InvalidInput(
            f"{cron!r} is not a cron expression: {str(error).lower()}; "
            "write minute, hour, day, month and weekday, like '30 3 * * mon-fri'"
        ) from None
    for minute in minutes:
        for second in seconds:
            if (moment := minute.astimezone(UTC) + timedelta(seconds=second)) > after:
                return moment
    raise InvalidInput(f"the cron expression {cron!r} never comes round")


def _zone(name: str) -> zoneinfo.ZoneInfo:
    try:
        return zoneinfo.ZoneInfo(name)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        raise InvalidInput(f"there is no time zone {name!r}; name one like UTC or Europe/Berlin") from None
