from random import Random

from placemat.sql.values.intervals import Interval, format_interval, parse_interval


def test_both_text_forms_keep_every_part():
    random = Random(0)
    for _ in range(500):
        value = Interval(*(random.randint(-9, 9) * 10 ** random.randrange(digits) for digits in (5, 6, 20)))
        assert parse_interval(format_interval(value)).parts == value.parts
        assert parse_interval(str(value)).parts == value.parts
