"""The requests that read and write rows, taken apart without making an object of each field.

From one call to the next, an application changes only the session, the transaction and the keys or parameters. The
rest of a request, its *form*, comes again byte for byte: the table and columns or the SQL, and the options.

    ReadRequest    session | transaction | table, columns | key_set | limit, request_options
                   ───────   ───────────   ──────────────   ───────   ──────────────────────
                   session   selector      form             subject   form

So the parts that vary stay as bytes, and a form goes through the message classes only when it is new. Each part is
checked by whatever reads it.
"""

import re
from typing import Any, Final, final

from mypy_extensions import i64

from placemat.rpc.messages import Message, parsed
from placemat.runtime import wire
from placemat.runtime.errors import InvalidArgument
from placemat.spanner.api.fields import content, contents, text
from placemat.spanner.api.values import spanner

_MAX_REMEMBERED: Final = 256
_MAX_REMEMBERED_BYTES: Final = 4096
_OPTIMIZER_VERSION: Final = re.compile(r"|0*[1-9][0-9]*|(latest|default)(_version)?", re.IGNORECASE)

# The tags of a Struct's entries, and of their parts.
_ENTRY_TAG: Final = 0x0A
_NAME_TAG: Final = 0x0A
_VALUE_TAG: Final = 0x12


def remember(known: dict[bytes, Any], source: bytes, made: object) -> None:
    """Keep what was made from part of a request, within a bound."""
    if len(known) >= _MAX_REMEMBERED:
        known.clear()
    if len(source) <= _MAX_REMEMBERED_BYTES:
        known[source] = made


def check_size(data: bytes, message: Message, max_bytes: int) -> None:
    if len(data) > max_bytes:
        raise InvalidArgument(f"The {message.DESCRIPTOR.name} is larger than the limit of {max_bytes >> 20} MiB.")


def check_enums(message: Message) -> None:
    """Refuse a number that the API does not define, in any of a message's own singular fields."""
    for field, value in message.ListFields():
        if field.enum_type is not None and value not in field.enum_type.values_by_number:
            raise InvalidArgument(f"Unknown {field.name} {value}.")


def _check_optimizer_version(version: str) -> None:
    if not _OPTIMIZER_VERSION.fullmatch(version):
        raise InvalidArgument(f"Invalid optimizer_version {version[:64]!r}: expected a positive integer, or latest.")


@final
class Form:
    """Each attribute has its default in a kind of request that lacks the field."""

    def __init__(self, message: Message) -> None:
        given = {field.name: value for field, value in message.ListFields()}
        check_enums(message)
        if "request_options" in given:
            check_enums(message.request_options)
        if "query_options" in given:
            _check_optimizer_version(message.query_options.optimizer_version)
        self.message = message
        self.sql: str = given.get("sql", "")
        self.query_mode: int = given.get("query_mode", 0)
        self.last_statement: bool = given.get("last_statement", False)
        self.has_columns = "columns" in given
        self.source = repr((message.table, message.index, message.columns)) if self.has_columns else ""
        """Names what a read reads."""
        self.limit: int = given.get("limit", 0)
        self.order_by: int = given.get("order_by", 0)
        self.lock_hint: int = given.get("lock_hint", 0)
        self.resume_token: bytes = given.get("resume_token", b"")
        self.partition_token: bytes = given.get("partition_token", b"")
        self.data_boost_enabled: bool = given.get("data_boost_enabled", False)
        self.directed_read_options: Message | None = given.get("directed_read_options")
        self.single_use_transaction: Message | None = given.get("single_use_transaction")
        self.max_commit_delay: Message | None = given.get("max_commit_delay")
        self.return_commit_stats: bool = given.get("return_commit_stats", False)
        self.transaction_tag: str = given["request_options"].transaction_tag if "request_options" in given else ""


@final
class RequestKind:
    """A message class, and the tags of its parts that vary. It names the fields, where it has them."""

    def __init__(
        self,
        message_class: Message,
        selector: str = "",
        subject: str = "",
        entries: str = "",
        passed_over: str = "",
        max_bytes: int = 10 << 20,
    ) -> None:
        self.message_class = message_class
        self.max_bytes = max_bytes
        self.session_tag: i64 = _tag(message_class, "session")
        self.selector_tag: i64 = _tag(message_class, selector)
        self.selects_by_id = selector == "transaction_id"
        self.subject_tag: i64 = _tag(message_class, subject)
        self.entry_tag: i64 = _tag(message_class, entries)
        self.passed_over_tag: i64 = _tag(message_class, passed_over)
        self.seqno_tag: i64 = _tag(message_class, "seqno", wire.VARINT)
        self._forms: dict[bytes, Form] = {}

    def parse(self, data: bytes) -> "Request":
        check_size(data, self.message_class, self.max_bytes)
        return Request(self, data)

    def form_of(self, data: bytes) -> Form:
        form = self._forms.get(data)
        if form is None:
            form = Form(parsed(self.message_class, data))
            remember(self._forms, data, form)
        return form


def _tag(message_class: Message, name: str, wire_type: int = wire.LENGTH_DELIMITED) -> int:
    field = message_class.DESCRIPTOR.fields_by_name.get(name)
    return 0 if field is None else field.number << 3 | wire_type


@final
class Request:
    def __init__(self, kind: RequestKind, data: bytes) -> None:
        session = b""
        seqno: i64 = 0
        selectors: list[bytes] = []
        subjects: list[bytes] = []
        entries: list[bytes] = []
        form: list[bytes] = []
        reader = wire.Reader(data)
        form_start: i64 = 0
        end: i64 = len(data)
        while reader.position < end:
            start = reader.position
            tag = reader.varint(end)
            if tag == 0:
                raise wire.malformed()
            if tag == kind.session_tag:
                session = reader.blob(end)
            elif tag == kind.selector_tag:
                selectors.append(reader.blob(end))
            elif tag == kind.subject_tag:
                subjects.append(reader.blob(end))
            elif tag == kind.entry_tag:
                entries.append(reader.blob(end))
            elif tag == kind.seqno_tag:
                seqno = reader.varint(end)
            else:
                reader.skip(tag, end)
                if tag != kind.passed_over_tag:
                    continue
            if form_start < start:
                form.append(data[form_start:start])
            form_start = reader.position
        if form_start < end:
            form.append(data[form_start:])
        self.kind = kind
        self.data = data
        self.session = text(session)
        # A message that comes in several pieces is the same as those pieces end to end. Of ids, the last counts.
        self.selector = selectors[-1] if selectors and kind.selects_by_id else b"".join(selectors)
        """A TransactionSelector, or in a commit, the transaction's id."""
        self.has_selector = bool(selectors)
        self.subject = b"".join(subjects)
        """The key set or the parameters, or in a commit, the precommit token."""
        self.has_subject = bool(subjects)
        self.entries = entries
        """The types of the parameters, or the statements of a batch."""
        self.seqno: int = seqno
        self.form = kind.form_of(b"".join(form))

    @property
    def transaction(self) -> Message:
        return parsed(spanner.TransactionSelector, self.selector)

    def whole(self) -> Message:
        """For the rare uses that need more than the parts."""
        return parsed(self.kind.message_class, self.data)

    def parameters(self) -> dict[str, bytes]:
        """By name, each as a serialized Value."""
        return {
            text(content(each, _NAME_TAG)): b"".join(contents(each, _VALUE_TAG))
            for each in contents(self.subject, _ENTRY_TAG)
        }


READ: Final = RequestKind(spanner.ReadRequest, "transaction", "key_set")
PARTITION_READ: Final = RequestKind(spanner.PartitionReadRequest, "transaction", "key_set")
SQL: Final = RequestKind(spanner.ExecuteSqlRequest, "transaction", "params", "param_types")
PARTITION_QUERY: Final = RequestKind(spanner.PartitionQueryRequest, "transaction", "params", "param_types")
BATCH_DML: Final = RequestKind(spanner.ExecuteBatchDmlRequest, "transaction", entries="statements")
BATCH_STATEMENT: Final = RequestKind(spanner.ExecuteBatchDmlRequest.Statement, "", "params", "param_types")
COMMIT: Final = RequestKind(
    spanner.CommitRequest, "transaction_id", "precommit_token", passed_over="mutations", max_bytes=100 << 20
)
