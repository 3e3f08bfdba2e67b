"""A database's schema: the model, the rules by which DDL changes it, and its rendering back to DDL."""
