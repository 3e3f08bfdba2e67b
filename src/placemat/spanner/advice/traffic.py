"""What looks on as the calls of all databases are served."""

from placemat.spanner.advice.guard import Guard


class Traffic:
    def __init__(self) -> None:
        self.guard: Guard | None = None
