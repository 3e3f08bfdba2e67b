"""Functions that change a part of a jsonb document."""

import re
from collections.abc import Callable
from typing import Any

from placemat.runtime.errors import OutOfRange
from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.values.jsonb import document_of, write

family = PostgresFamily()

_Path = list[str | None]
_AT_PATH = "PG_JSONB, ARRAY<STRING>, PG_JSONB"


def _changed(text: str, path: _Path, change: Callable[[Any, Any, bool], None], adds: bool = True) -> str:
    """If all but the last step exist, call `change` with the container, the key or index, and whether that exists.

    An index counts from the start. It is -1 for any place before that.
    """
    node = root = document_of(text)
    if not isinstance(root, list | dict):
        raise OutOfRange("cannot change a path in a scalar")
    for position, step in enumerate(path if root or adds else (), 1):
        if step is None:
            raise OutOfRange(f"path element at position {position} is null")
        key: str | int = step
        if isinstance(node, list):
            if not re.fullmatch(" *[+-]?[0-9]{1,9}", step):
                raise OutOfRange(f'path element at position {position} is not an integer: "{step[:100]}"')
            key = int(step) if int(step) >= 0 else max(int(step) + len(node), -1)
        elif not isinstance(node, dict):
            break
        container: Any = node
        exists = key in (node if isinstance(node, dict) else range(len(node)))
        if position == len(path):
            change(container, key, exists)
        elif exists:
            node = container[key]
        else:
            break
    return write(root)


def _add(container: Any, key: Any, value: Any) -> None:
    if isinstance(container, dict):
        container[key] = value
    else:
        container.insert(max(key, 0), value)


@family.function("#-", "PG_JSONB, ARRAY<STRING> -> PG_JSONB")
def _delete(text: str, path: _Path) -> str:
    def change(container: Any, key: Any, exists: bool) -> None:
        if exists:
            del container[key]

    return _changed(text, path, change, adds=False)


@family.function("JSONB_SET", f"{_AT_PATH}, [BOOL] -> PG_JSONB")
def _set(text: str, path: _Path, value: str, creates: bool = True) -> str:
    def change(container: Any, key: Any, exists: bool) -> None:
        if exists:
            container[key] = document_of(value)
        elif creates:
            _add(container, key, document_of(value))

    return _changed(text, path, change, creates)


@family.function("JSONB_SET_LAX", f"{_AT_PATH}, [BOOL, STRING] -> PG_JSONB", strict=False)
def _set_lax(
    text: str | None, path: _Path | None, value: str | None, creates: bool | None = True, null: str = "use_json_null"
) -> str | None:
    if text is None or path is None or creates is None:
        return None
    if null is not None and (value is not None or null == "use_json_null"):
        return _set(text, path, value or "null", creates)
    if null in ("delete_key", "return_target"):
        return _delete(text, path) if null == "delete_key" else text
    if null == "raise_exception":
        raise OutOfRange("JSON value must not be null")
    raise OutOfRange("null_value_treatment must be delete_key, return_target, use_json_null or raise_exception")


@family.function("JSONB_INSERT", f"{_AT_PATH}, [BOOL] -> PG_JSONB")
def _insert(text: str, path: _Path, value: str, after: bool = False) -> str:
    def change(container: Any, key: Any, exists: bool) -> None:
        if exists and isinstance(container, dict):
            raise OutOfRange("cannot replace existing key")
        _add(container, key + after if exists else key, document_of(value))

    return _changed(text, path, change)


def _without_nulls(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _without_nulls(value) for name, value in node.items() if value is not None}
    return list(map(_without_nulls, node)) if isinstance(node, list) else node


family.add("JSONB_STRIP_NULLS", "PG_JSONB -> PG_JSONB", lambda text: write(_without_nulls(document_of(text))))
