"""The fields of requests, named as on the wire. The broker checks them."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class Resources(TypedDict, total=False):
    """What a job is given, or the least that an offer must have."""

    #: The shorthand, such as `2`, `"24GB"` or `"A100,H100:4"`.
    gpu: str | float
    gpu_count: int
    gpu_models: Sequence[str]
    gpu_vendor: str
    gpu_memory_gb: float
    gpu_memory_max_gb: float
    gpu_min_capability: str
    gpu_fraction: float
    gpu_slice_gb: float
    cpu: float
    memory_gb: float
    storage_gb: float
    accelerators: Sequence[Mapping[str, Any]]
    hosts: Sequence[str]
    labels: Mapping[str, str]
    prefer: Sequence[str]
    profile: str
    allow_spot: bool
    providers: Sequence[str]
    regions: Sequence[str]
    max_hourly_cost: float


class JobOptions(TypedDict, total=False):
    """All that a submit takes beside its command."""

    resources: Resources
    name: str
    #: Absolute. The default is the home of the account that runs the job.
    cwd: str | os.PathLike[str]
    #: Nothing of this process's environment is passed on by itself.
    env: Mapping[str, str]
    #: Repeating it gets the first answer. The default is a new one.
    request_id: str
    completion_key: str
    priority: int
    preemptible: bool
    time_limit_ms: int
    queue_timeout_ms: int
    grace_ms: int
    lost_after_ms: int
    retries: int
    rerun_when_lost: bool
    #: Such as `"1-100%8"`.
    array: str
    after: Sequence[int]
    after_any: Sequence[int]
    image: str
    mounts: Sequence[str]
    script: str
    upload: str
    #: The longest wait before a machine is rented. It needs a time limit, and an upload or an image.
    rent_after_ms: int
    stdout_file: str
    stderr_file: str
    append_to_files: bool
    submit_host: str
    keep_cwd: bool
    keep_env: Sequence[str]
    #: Such as `0o077`. The default is this process's.
    umask: int
    #: Soft limits by name, such as `{"nofile": 4096}`. -1 is unlimited.
    ulimits: Mapping[str, int]


def own_umask() -> int:
    """It can be read only by setting it. A strict one keeps other threads' files private meanwhile."""
    umask = os.umask(0o077)
    os.umask(umask)
    return umask
