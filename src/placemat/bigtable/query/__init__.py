"""Tables and indexes as the SQL engine sees them: their columns, and the paths to their rows."""
