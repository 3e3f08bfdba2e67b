"""The control requests between an instance's home and its guests."""

from msgspec import Struct


class Borrow(Struct):
    """The answer is a `Loan`."""

    table: str


class Loan(Struct):
    may_read: bool = False
    may_write: bool = False
    has_views: bool = False


class Recall(Struct):
    instance: str
