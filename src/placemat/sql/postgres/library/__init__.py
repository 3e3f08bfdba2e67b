"""The functions of the PostgreSQL dialect. It has no others: one of GoogleSQL's counts only if it is borrowed here."""

FAMILIES = (
    *("operators", "aggregates", "maths", "text", "regexes", "arrays", "dates", "intervals", "documents"),
    *("document_changes", "formatting"),
)
"""Of signatures that fit a call equally well, that of the earlier family wins."""
