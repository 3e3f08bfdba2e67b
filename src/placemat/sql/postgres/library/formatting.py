"""Numbers and times, to and from text by a template."""

from decimal import Decimal

from placemat.sql.postgres.library.family import PostgresFamily
from placemat.sql.postgres.values import number_formats, time_formats

family = PostgresFamily()

family.add("TO_CHAR", "INT64, STRING -> STRING", lambda value, text: number_formats.write(Decimal(value), text))
family.add("TO_CHAR", "PG_NUMERIC, STRING -> STRING", number_formats.write)
family.add("TO_CHAR", "FLOAT64, STRING -> STRING", lambda value, text: number_formats.write(Decimal(value), text, 15))
family.add("TO_CHAR", "FLOAT32, STRING -> STRING", lambda value, text: number_formats.write(Decimal(value), text, 6))
family.add("TO_CHAR", "TIMESTAMP, STRING -> STRING", time_formats.write_timestamp)
family.add("TO_CHAR", "INTERVAL, STRING -> STRING", time_formats.write_interval)
family.add("TO_NUMBER", "STRING, STRING -> PG_NUMERIC", number_formats.read)
family.add("TO_DATE", "STRING, STRING -> DATE", time_formats.read_date)
family.add("TO_TIMESTAMP", "STRING, STRING -> TIMESTAMP", time_formats.read_timestamp)
