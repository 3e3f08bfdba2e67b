"""An engine's URL, which holds a password and so is never shown."""

from typing import Any

from psycopg import ProgrammingError
from psycopg.conninfo import conninfo_to_dict

from placemat.runtime.errors import InvalidArgument

_DEFAULTS = {
    "connect_timeout": "3",
    "target_session_attrs": "read-write",  # Of several hosts, follow the primary.
    # Notice within seconds that an engine's machine has gone.
    "keepalives_idle": "2",
    "keepalives_interval": "1",
    "keepalives_count": "3",
    "tcp_user_timeout": "5000",
}


def connection_options(url: str, setting: str) -> dict[str, Any]:
    """libpq's options for a URL. Errors name the `setting` that gave it."""
    advice = "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode any @ / ? % in the password."
    try:
        options = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except ProgrammingError:
        options = None  # Its message quotes the URL.
    # A stray character ends the password early, and libpq would then show the rest as a host, a port or a database.
    if options is None or any("@" in str(options.get(part, "")) for part in ("host", "port", "dbname")):
        raise InvalidArgument(f"The URL of {setting} is not a PostgreSQL URL. {advice}")
    return {**_DEFAULTS, **options}
