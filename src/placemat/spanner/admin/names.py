"""Resource names, such as `projects/P/instances/I/databases/D`."""

import re

from placemat.runtime.errors import InvalidArgument
from placemat.sql.syntax.lexer import abbreviate

PROJECT = "projects/*"
CONFIG = f"{PROJECT}/instanceConfigs/*"
INSTANCE = f"{PROJECT}/instances/*"
PARTITION = f"{INSTANCE}/instancePartitions/*"
DATABASE = f"{INSTANCE}/databases/*"
BACKUP = f"{INSTANCE}/backups/*"
SCHEDULE = f"{DATABASE}/backupSchedules/*"

_INSTANCE_ID = (r"[a-z][-a-z0-9]{0,62}[a-z0-9]", "2 to 64 lower-case letters, digits and hyphens")
_BACKUP_ID = (r"[a-z][-_a-z0-9]{0,58}[a-z0-9]", "2 to 60 lower-case letters, digits, hyphens and underscores")
_IDS = {
    "backup": _BACKUP_ID,
    "backup schedule": _BACKUP_ID,
    "instance": _INSTANCE_ID,
    "instance config": (
        r"custom-[-a-z0-9]{0,56}[a-z0-9]",
        "custom- and 1 to 57 lower-case letters, digits and hyphens",
    ),
    "instance partition": _INSTANCE_ID,
    "database": (r"[a-z][-_a-z0-9]{0,28}[a-z0-9]", "2 to 30 lower-case letters, digits, hyphens and underscores"),
    "operation": (r"[a-z][_a-z0-9]{0,127}", "1 to 128 lower-case letters, digits and underscores"),
}


def check(name: str, form: str) -> str:
    """Return `name` if it has the given form."""
    if not re.fullmatch(form.replace("*", "[^/]{1,256}"), name):
        raise InvalidArgument(f"Invalid resource name {name[:200]!r}: expected the form {form}.")
    return name


def check_id(kind: str, short_id: str) -> str:
    """Return `short_id` if a new resource of that kind may have it."""
    pattern, description = _IDS[kind]
    if not re.fullmatch(pattern, short_id):
        raise InvalidArgument(
            f"Invalid {kind} id {abbreviate(short_id)!r}: it must be {description}, start with a letter and not end "
            "with a separator."
        )
    return short_id


def config(project_name: str, config_id: str) -> str:
    return f"{project_name}/instanceConfigs/{config_id}"


def partition(instance_name: str, partition_id: str) -> str:
    return f"{instance_name}/instancePartitions/{partition_id}"


def short_id(name: str) -> str:
    return name.rpartition("/")[2]


def parent(name: str) -> str:
    return name.rsplit("/", 2)[0]


def project(name: str) -> str:
    return "/".join(name.split("/", 2)[:2])
