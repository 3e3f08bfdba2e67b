"""The functions of the PostgreSQL dialect. It has no others: one of GoogleSQL's counts only if it is borrowed here."""

FAMILIES = ("operators", "aggregates", "maths", "text", "arrays", "dates", "documents")
