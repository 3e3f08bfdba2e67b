"""What joins the SQL engine to a database: its tables, the ways to read them, and DML."""
