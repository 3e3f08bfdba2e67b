"""How PostgreSQL reads, writes and computes with the values in which it differs from GoogleSQL."""
