"""A client for Accelbus, the GPU broker on NATS.

    with accelbus.Client() as client:
        job = client.submit(["nvidia-smi"], resources={"gpu": "24GB"})
        print(client.wait(job.id).outcome)

`AsyncClient` has the same methods as coroutines.
"""

from ._async import AsyncClient
from ._errors import (
    Busy,
    Conflict,
    CursorExpired,
    Error,
    Forbidden,
    Incomplete,
    Internal,
    Invalid,
    NotFound,
    TooLarge,
    Unavailable,
    WaitTimeout,
)
from ._options import JobOptions, Resources
from ._records import Array, Download, Event, Job, Offer, Offers, Property, Submitted, Tally
from ._sync import Client

__all__ = [
    "Array",
    "AsyncClient",
    "Busy",
    "Client",
    "Conflict",
    "CursorExpired",
    "Download",
    "Error",
    "Event",
    "Forbidden",
    "Incomplete",
    "Internal",
    "Invalid",
    "Job",
    "JobOptions",
    "NotFound",
    "Offer",
    "Offers",
    "Property",
    "Resources",
    "Submitted",
    "Tally",
    "TooLarge",
    "Unavailable",
    "WaitTimeout",
]
