"""The fields of a submit, named as on the wire. The broker checks them.

`scripts/dev regenerate` writes this file from the protocol's table of options.
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class Resources(TypedDict, total=False):
    """What a job is given, or the least that an offer must have."""

    #: Accelerators of any kind, beside the cards above.
    accelerators: Sequence[Mapping[str, Any]]
    allow_spot: bool
    #: Cores, which may be fractional.
    cpu: float
    #: Hosts that must not be used.
    exclude: Sequence[str]
    #: Shorthand for the other `gpu_` fields, as in `H100:2` or `24GB..48GB`. A number is a count.
    gpu: str | float
    #: Whole cards, for each node.
    gpu_count: int
    #: Part of one card, as a share of its memory.
    gpu_fraction: float
    #: The least advertised size of each card.
    gpu_memory_gb: float
    gpu_memory_max_gb: float
    gpu_min_capability: str
    #: Any of these will do.
    gpu_models: Sequence[str]
    #: Part of one card, in the memory that the card reports.
    gpu_slice_gb: float
    gpu_vendor: str
    #: The only hosts that may be used.
    hosts: Sequence[str]
    #: Each must be on the host, or on every accelerator that the job gets.
    labels: Mapping[str, str]
    max_hourly_cost: float
    #: The host's RAM.
    memory_gb: float
    #: Models to try first, best first.
    prefer: Sequence[str]
    #: A named spec, from which the fields that are absent here are taken.
    profile: str
    providers: Sequence[str]
    qos: Mapping[str, Any]
    regions: Sequence[str]
    storage_gb: float


class JobOptions(TypedDict, total=False):
    """All that a submit takes beside its command."""

    #: Jobs that must succeed first. An array's id stands for all of its jobs.
    after: Sequence[int]
    #: Jobs that must end first, in any way.
    after_any: Sequence[int]
    #: Jobs that must end without success first. An array must have had a failure.
    after_failure: Sequence[int]
    #: Arrays in which the job with the same index must succeed first, as with Slurm's `aftercorr`.
    after_matching: Sequence[int]
    #: Jobs that must have started or ended first. An array must have ended.
    after_start: Sequence[int]
    #: Appends to `stdout_file` and `stderr_file`. Otherwise the first attempt empties them.
    append_to_files: bool
    #: A job for each index, as in `1-100%8`.
    array: str
    #: It does not start before this time.
    begin: str
    #: The code in `cwd` at the submit. If one of these files differs at the job's start, its `source` says so.
    code_files: Sequence[Mapping[str, Any]]
    #: Any text. It comes back in the job's events.
    completion_key: str
    #: How often it is queued again after reaching its time limit, or after ending at the warning of that.
    continue_: int
    #: Absolute. The default is the home of the account that runs the job.
    cwd: str | os.PathLike[str]
    #: By default it has no variables but a job's own.
    env: Mapping[str, str]
    #: Arrays' ids in `after` and the lists like it that stand for the array's first job alone.
    first_jobs: Sequence[int]
    #: Between TERM and KILL. 10 s by default.
    grace_ms: int
    #: It runs again on the next larger share or card after running out of GPU memory, and with twice the RAM after running out of that.
    grow_on_oom: bool
    #: The submitter reads the job's logs, and says how far it has got with `tracker.logs.acknowledge`. While it does, the host deletes no unread byte, and the job waits once its log is full.
    has_reader: bool
    #: The command runs on node 0 only, and starts its work on the other nodes itself. That is also so if the program is `mpirun` or `mpiexec`, or an interactive shell on a `terminal`.
    head_only: bool
    #: It stays in the queue until `tracker.update` sets this to false.
    held: bool
    #: It only keeps cards for sessions and attached commands. Without an `image` or an `upload`, it stays on `submit_host` even in a shared folder.
    hold: bool
    #: It runs in a container of this image.
    image: str
    #: Whether `cwd` was named on purpose.
    keep_cwd: bool
    #: The variables of `env` that were named on purpose, and so hold on any machine.
    keep_env: Sequence[str]
    #: How long its host may be silent before it is `lost`. An hour by default.
    lost_after_ms: int
    #: Once this many jobs of its `array` have failed, timed out or been lost, the rest are cancelled.
    max_failures: int
    #: Its nodes may have different models of GPU.
    mixed_gpus: bool
    #: Folders of the host for the container, each as `SOURCE[:TARGET][:ro]`.
    mounts: Sequence[str]
    name: str
    #: It runs once on each of this many hosts, and `resources` are for each. It starts on all or on none.
    nodes: int
    #: Like `selectors`, but without a warning for one that names no label.
    optional_selectors: Sequence[str]
    #: With it, the tracker checks that `submit_host` is a host, or that `cwd` is the hosts' own folder.
    origin: Mapping[str, Any]
    #: For each name, the host chooses a free TCP port and gives its number in `ACCELBUS_PORT_<NAME>`.
    ports: Sequence[str]
    #: It may use idle quota and others' idle cards, and is stopped and queued again when they are needed.
    preemptible: bool
    #: 128 by default. Higher goes first, among its user's own jobs.
    priority: int
    #: How long it may wait for a place before it is `unschedulable`.
    queue_timeout_ms: int
    #: The longest wait for the team's own cards before a machine is rented: 0 for none. It needs `time_limit_ms`, and an `upload` or an `image`. By default, nothing is rented.
    rent_after_ms: int
    #: Repeating it gets the first answer, or `conflict` if the body differs. By default it is the message's `Nats-Msg-Id`.
    request_id: str
    #: It runs again if its host is lost.
    rerun_when_lost: bool
    resources: Resources
    #: How often to run it again if it fails.
    retries: int
    #: The text of the program, from its `#!` line on. The first word of `command` only names it.
    script: str
    #: Where `script` was read from. It is only shown, as by `scontrol show job`.
    script_path: str
    #: Slurm's partitions and features. Each one that is a host's label, or the value of one, is required.
    selectors: Sequence[str]
    #: Warns each attempt of its time limit.
    signal: str
    #: It also comes after the end of its owner's unfinished jobs that have the same `name`.
    singleton: bool
    #: Gives it the `SLURM_*` variables too.
    slurm: bool
    #: The Git commit of `cwd` or of the upload.
    source: Mapping[str, Any]
    #: The job fails once no node has printed or reported progress for this long.
    stall_timeout_ms: int
    #: A file on its host that gets a copy of its standard error, named like `stdout_file`.
    stderr_file: str
    #: The reader sends the job's standard input through a session. By default the job's input is empty.
    stdin: str
    #: A file on its host that gets a copy of its standard output. It may be relative to its folder, and may hold `%j`, `%A`, `%a`, `%x`, `%u`, `%N` and `%%`.
    stdout_file: str
    #: The machine from which `cwd` and `env` came. If it is no host, they are dropped.
    submit_host: str
    #: The caller's own names and values. They come back in the job's events, and lists can be filtered by them.
    tags: Mapping[str, str]
    #: The job runs on a terminal of this size, and all that it prints is in its standard output. It needs `stdin`.
    terminal: Mapping[str, Any]
    #: For each attempt.
    time_limit_ms: int
    #: It comes back in the job's events, and the job gets it as `TRACEPARENT`. By default it is the message's header of this name.
    traceparent: str
    #: It goes wherever `traceparent` goes.
    tracestate: str
    #: The submitter's soft limits. They apply within the host's hard ones, unless `submit_host` is no host.
    ulimits: Mapping[str, Any]
    #: The job's umask, as a number: 63 for 077. The default is 022, and the client libraries send their process's.
    umask: int
    #: An archive that the caller has sent. The job starts in a copy of it, in place of `cwd`.
    upload: str
    #: The folder on `submit_host` from which `upload` was made, so that `rerun --upload` can send it again.
    upload_folder: str
