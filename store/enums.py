"""The statuses and event kinds of a run. They are stored and sent as strings, so compare them with ``==``."""

from enum import StrEnum


class RunStatus(StrEnum):
    RUNNING = "running"
    OK = "ok"
    WRONG = "wrong"
    FAILED = "failed"
    TIMEOUT = "timeout"
    INTERRUPTED = "interrupted"


class TaskStatus(StrEnum):
    OK = "ok"
    ERROR = "error"
    LOST = "lost"
    REFUSED = "refused"  # only in runs stored by release 0.1.0
    RESCHEDULED = "rescheduled"  # stored as an event, and not as an attempt


class Cause(StrEnum):
    """Why a worker left, and the kind of the event that says so."""

    MEMORY_KILL = "memory-kill"
    CRASH = "crash"
    VANISHED = "vanished"
    FROZEN = "frozen"
    TERMINATED = "terminated"
    INTERRUPTED = "interrupted"  # by the signal that ended the whole run
    RETIRED = "retired"


class EventKind(StrEnum):
    JOINED = "joined"
    PAUSED = "paused"
    RESUMED = "resumed"
    RESCHEDULED = "rescheduled"
    FORCED = "forced"
    TOO_LARGE = "too-large"
    HELD = "held"
    EARLY_SPILL = "early-spill"
    OVERFLOWED = "overflowed"
    # These two are only in runs stored by release 0.1.0.
    REFUSED = "refused"
    RETRIED = "retried"
    RENEWED = "renewed"
    UNGUARDED = "unguarded"
    STRATEGY_ERROR = "strategy-error"
    TASK_ERROR = "task-error"
    CARRIED = "carried"
    ACTOR_GREW = "actor-grew"
    FAULT = "fault"
    RECOVERED = "recovered"
    HAND_OVER = "hand-over"
    CONTINUED = "continued"
    MISSING_DATA = "missing-data"


DEATHS = (Cause.MEMORY_KILL, Cause.CRASH, Cause.VANISHED, Cause.FROZEN, Cause.TERMINATED)
