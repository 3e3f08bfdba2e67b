"""The SQL engine that both products share. It knows no store and neither product."""
