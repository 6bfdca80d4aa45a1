"""What the broker answers. States and outcomes are text, so that a later release may add some."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

R = TypeVar("R", bound="Record")
_TIMES = (datetime, datetime | None)


@dataclass(frozen=True)
class Record:
    #: The whole JSON object, with the fields that have no attribute here.
    raw: Mapping[str, Any] = field(repr=False, compare=False)


def _time(text: str) -> datetime:
    """Python 3.10's `fromisoformat` takes neither a Z nor every length of fraction."""
    seconds, _, fraction = text.removesuffix("Z").partition(".")
    return datetime.fromisoformat(f"{seconds}.{fraction:0<6.6}+00:00")


def read(kind: type[R], raw: Mapping[str, Any], **given: Any) -> R:
    values: dict[str, Any] = {}
    for each in dataclasses.fields(kind):
        value = raw.get(each.name, {} if each.name == "tags" else None)
        values[each.name] = _time(value) if value and each.type in _TIMES else value
    return kind(**(values | given | {"raw": raw}))


@dataclass(frozen=True)
class Submitted(Record):
    #: Of the job, or of the array and its first job.
    id: int
    count: int
    #: Such as that no host could hold the job yet.
    warnings: list[str]
    #: The code of each warning, such as `fits_nowhere`. It is None if there is no warning.
    warning_codes: list[str] | None = None

    @property
    def ids(self) -> range:
        return range(self.id, self.id + self.count)


@dataclass(frozen=True)
class Job(Record):
    id: int
    project: str
    user: str
    name: str | None
    command: list[str]
    resources: dict[str, Any]
    completion_key: str | None
    #: `queued`, `assigned`, `running`, `stopping` or `completed`.
    state: str
    #: `succeeded`, `failed`, `cancelled`, `timed_out`, `lost`, `skipped` or `unschedulable`.
    outcome: str | None
    exit_code: int | None
    signal: int | None
    message: str | None
    attempt: int
    host: str | None
    accelerators: list[dict[str, Any]]
    array: dict[str, int] | None
    progress: dict[str, Any] | None
    usage: dict[str, int] | None
    submitted_at: datetime
    started_at: datetime | None
    completed_at: datetime | None
    tags: dict[str, str] = field(default_factory=dict)
    traceparent: str | None = None
    #: Such as `vision.ann`.
    cancelled_by: str | None = None
    #: On how many hosts it runs, if it asked for a number. `host` and `accelerators` are node 0's.
    nodes: int | None = None
    #: For a job on several hosts, each node with its `rank`, `host` and `exit_code`.
    placements: list[dict[str, Any]] | None = None
    #: The rank of the node that failed first.
    failed_node: int | None = None
    #: Why it did not succeed: a `code`, a `message` and `advice`.
    diagnosis: dict[str, str] | None = None
    #: Its Git `commit`, whether that was `dirty`, and whether its code `changed` before its start.
    source: dict[str, Any] | None = None
    #: The job, or the array, that it runs again.
    rerun_of: int | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcome == "succeeded"


@dataclass(frozen=True)
class Array(Record):
    id: int
    count: int
    name: str | None
    state: str
    queued: int
    running: int
    #: How many of its jobs had each.
    outcomes: dict[str, int]
    first_failure: dict[str, Any] | None
    submitted_at: datetime
    completed_at: datetime | None
    tags: dict[str, str] = field(default_factory=dict)
    cancelled_by: str | None = None

    @property
    def succeeded(self) -> bool:
        return self.outcomes.get("succeeded") == self.count


@dataclass(frozen=True)
class Tally(Record):
    """How several jobs stand."""

    #: Those that are not complete.
    pending: list[int]
    outcomes: dict[str, int]


@dataclass(frozen=True)
class Property(Record):
    name: str
    value: Any
    #: From 1.
    version: int


@dataclass(frozen=True)
class Event(Record):
    #: The same in every copy of the event.
    id: str
    #: Such as `accelbus.job.completed`.
    type: str
    source: str
    subject: str
    sequence: str
    time: datetime
    #: The whole record that it is about.
    data: dict[str, Any]
    #: The user or the policy that caused it.
    authid: str | None = None
    traceparent: str | None = None

    @property
    def cursor(self) -> str:
        """Give this to `events` as `after`, to go on with the next event."""
        return f"{self.source.rpartition('/')[2]}.{int(self.sequence)}"

    @property
    def job(self) -> Job | None:
        """Its record, if that is a job."""
        return read(Job, self.data) if self.type.startswith("accelbus.job.") else None


@dataclass(frozen=True)
class Offer(Record):
    provider: str
    region: str
    instance_type: str
    gpu_model: str | None
    gpu_count: float
    gpu_memory_gb: int | None
    cpu: float
    memory_gb: float
    spot: bool
    #: US dollars, for the whole machine.
    hourly_cost: float
    source: str
    as_of: datetime


@dataclass(frozen=True)
class Offers(Record):
    #: Cheapest first.
    offers: list[Offer]
    #: With no offers: the requirement that ruled out the last candidates.
    reasons: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Download(Record):
    #: How many files the folder has from the job.
    files: int
    #: The cause for each path that could not be fetched.
    missing: dict[str, str]
    #: Why these are not the job's newest results, such as that its host is offline.
    outdated: str | None
