"""What the PostgreSQL dialect overrides in the parsers of `sql.syntax`, and the few nodes that it adds."""
