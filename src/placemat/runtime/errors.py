"""The one exception family. Each member carries the gRPC status code that the caller will see."""

from enum import IntEnum
from typing import Any, ClassVar


class Code(IntEnum):
    OK = 0
    CANCELLED = 1
    UNKNOWN = 2
    INVALID_ARGUMENT = 3
    DEADLINE_EXCEEDED = 4
    NOT_FOUND = 5
    ALREADY_EXISTS = 6
    PERMISSION_DENIED = 7
    RESOURCE_EXHAUSTED = 8
    FAILED_PRECONDITION = 9
    ABORTED = 10
    OUT_OF_RANGE = 11
    UNIMPLEMENTED = 12
    INTERNAL = 13
    UNAVAILABLE = 14
    DATA_LOSS = 15
    UNAUTHENTICATED = 16


class StatusError(Exception):
    """A failure to report to the caller. `details` are `google.rpc` messages, such as RetryInfo."""

    code: ClassVar[Code] = Code.UNKNOWN

    def __init__(self, message: str, *details: Any) -> None:
        super().__init__(message)
        self.message = message
        self.details = details


class Cancelled(StatusError):
    code = Code.CANCELLED


class InvalidArgument(StatusError):
    code = Code.INVALID_ARGUMENT


class DeadlineExceeded(StatusError):
    code = Code.DEADLINE_EXCEEDED


class NotFound(StatusError):
    code = Code.NOT_FOUND


class AlreadyExists(StatusError):
    code = Code.ALREADY_EXISTS


class PermissionDenied(StatusError):
    code = Code.PERMISSION_DENIED


class ResourceExhausted(StatusError):
    code = Code.RESOURCE_EXHAUSTED


class FailedPrecondition(StatusError):
    code = Code.FAILED_PRECONDITION


class Aborted(StatusError):
    code = Code.ABORTED


class OutOfRange(StatusError):
    code = Code.OUT_OF_RANGE


class Unimplemented(StatusError):
    code = Code.UNIMPLEMENTED


class Internal(StatusError):
    code = Code.INTERNAL


class Unavailable(StatusError):
    code = Code.UNAVAILABLE


class DataLoss(StatusError):
    code = Code.DATA_LOSS


class Unauthenticated(StatusError):
    code = Code.UNAUTHENTICATED


def error_of(code_name: str, message: str) -> StatusError:
    """The error for a status as people write it, such as "UNAVAILABLE" or "deadline-exceeded"."""
    family: list[type[StatusError]] = [StatusError, *StatusError.__subclasses__()]
    kinds = {kind.code.name: kind for kind in reversed(family)}
    kind = kinds.get(code_name.upper().replace("-", "_"))
    if kind is None:
        raise InvalidArgument(f"{code_name!r} is not an error status. Use one of {', '.join(sorted(kinds))}.")
    return kind(message)
