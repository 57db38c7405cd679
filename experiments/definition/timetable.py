"""When a cron expression fires, in a time zone. Moments are seconds since the epoch."""

from __future__ import annotations

import zoneinfo
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo

import tzlocal
from cronsim import CronSim, CronSimError

from dask_ballast.store.errors import unknown

_NICKNAMES = {"@hourly": "0 * * * *", "@daily": "0 0 * * *", "@weekly": "0 0 * * 0", "@monthly": "0 0 1 * *"}


def parse_cron(given: str) -> str:
    cron = _NICKNAMES.get(given.strip().lower(), given)
    try:
        next(CronSim(cron, datetime.now(UTC)))
    except (CronSimError, StopIteration) as error:
        reason = str(error).lower() or "it never fires"
        raise ValueError(f'cannot use {given!r} ({reason}); write it like "0 3 * * *"') from None
    return cron


def parse_zone(name: str | None) -> tzinfo:
    """The named time zone, or the machine's own for None."""
    try:
        return zoneinfo.ZoneInfo(name) if name else tzlocal.get_localzone()
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
        message = unknown("time zone", str(name), zoneinfo.available_timezones())
        raise ValueError(message if "did you mean" in message else f"unknown time zone {name!r}; try 'UTC'") from None


@dataclass(frozen=True)
class Timetable:
    cron: str
    zone: tzinfo

    def after(self, moment: float) -> float:
        """The next firing. As in Debian's cron, a fixed time that daylight saving skips or repeats fires once."""
        times = (time.timestamp() for time in CronSim(self.cron, datetime.fromtimestamp(moment, self.zone)))
        return next(time for time in times if time > moment)

    def show(self, moment: float) -> str:
        return datetime.fromtimestamp(moment, self.zone).isoformat(" ", "seconds")
