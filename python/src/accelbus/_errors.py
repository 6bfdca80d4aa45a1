"""One exception for each error code of the contract."""

from collections.abc import Mapping
from typing import Any

from ._records import Download


class Error(Exception):
    """A refusal or a failure. A code of a later release comes as this class itself."""

    code: str = "internal"
    #: Of a submit or a set that got no answer, and so may have been carried out. Repeat it with this.
    request_id: str | None = None

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        #: The path of the request's field that is at fault, such as `resources.cpu`.
        self.field = field


class Invalid(Error):
    """The request is wrong in itself, and repeating it will not help."""

    code = "invalid"


class NotFound(Error):
    """There is no such record, or it belongs to another project."""

    code = "not_found"


class Forbidden(Error):
    """The credential does not allow this, or is no longer good."""

    code = "forbidden"


class Conflict(Error):
    """The request contradicts something that is already there."""

    code = "conflict"


class TooLarge(Error):
    """The request is over a size limit."""

    code = "too_large"


class CursorExpired(Error):
    """The feed no longer holds the events after this cursor."""

    code = "cursor_expired"


class Busy(Error):
    """Too much is waiting at the broker. Try again later."""

    code = "busy"


class Unavailable(Error):
    """The broker does not answer. Try again later."""

    code = "unavailable"


class Internal(Error):
    """A fault of the broker."""

    code = "internal"


class Incomplete(Error):
    """A download gave all that it could, and some files are missing or outdated."""

    code = "incomplete"

    def __init__(self, message: str, download: Download) -> None:
        super().__init__(message)
        #: What was fetched, and what was not.
        self.download = download


class WaitTimeout(TimeoutError):
    """A wait's `timeout` ran out. The job goes on."""


_BY_CODE = {kind.code: kind for kind in Error.__subclasses__() if kind is not Incomplete}


def from_wire(error: Mapping[str, Any]) -> Error:
    raised = _BY_CODE.get(error["code"], Error)(error["message"], error.get("field"))
    raised.code = error["code"]
    return raised
