"""Random, well-typed expressions of Spanner's GoogleSQL.

Each type has leaves, and forms in which `{TYPE}` is a hole. Both are written as lists whose items end in ` ;`.
The referee's build has no Unicode normaliser and no `strptime`, so NORMALIZE and the PARSE_ functions are left out.
So are `%F`, `%G` and `%c`, whose early years each C library pads in its own way, and rounding a FLOAT32, which on
Spanner gives a FLOAT64.
"""

import re

_LEAVES = {
    "BOOL": "TRUE ; FALSE",
    "INT64": """0 ; 1 ; -1 ; 2 ; 3 ; 7 ; -5 ; 10 ; 64 ; 255 ; 1000 ; -86400 ; 1700000000 ; 9007199254740993 ;
        9223372036854775807 ; -9223372036854775808""",
    "SMALL": "0 ; 1 ; 2 ; 3 ; 5 ; 12 ; -1 ; -2 ; -30 ; 40 ; CAST(NULL AS INT64)",
    "FLOAT64": """0.0 ; 1.0 ; -1.0 ; 0.5 ; -0.5 ; 2.5 ; 1.5 ; 0.1 ; -7.25 ; 1234.5678 ; 1e15 ; 1e-7 ; 1.7e308 ;
        9.3e18 ; CAST('nan' AS FLOAT64) ; CAST('inf' AS FLOAT64) ; CAST('-inf' AS FLOAT64)""",
    "FLOAT32": "CAST(0.1 AS FLOAT32) ; CAST(-2.5 AS FLOAT32) ; CAST(3e38 AS FLOAT32) ; CAST('nan' AS FLOAT32)",
    "NUMERIC": """NUMERIC '0' ; NUMERIC '1' ; NUMERIC '-2.5' ; NUMERIC '0.5' ; NUMERIC '0.000000001' ; NUMERIC '7' ;
        NUMERIC '123456.789' ; NUMERIC '-1e20' ; NUMERIC '99999999999999999999999999999.999999999'""",
    "STRING": r"""'' ; 'a' ; 'abc' ; 'aXbXc' ; ' pad ' ; 'Åßé' ; 'İıǅ' ; '日本語' ; '😀a' ; 'a,b,,c' ; ',' ; '12' ;
        '-0x1F' ; ' 7 ' ; '1.50' ; '1e3' ; '.5' ; 'inf' ; 'TRUE' ; '2024-02-29' ; '2001-1-2 3:4:5.6' ; 'a%' ; '_b%' ;
        'a\\' ; 'it\'s "so"' ; '\t\n' ; 'YQ==' ; 'P1Y2M' ; '10.0.0.1' ; '::1:0'""",
    "BYTES": r"b'' ; b'a' ; b'abc' ; b'a,b' ; b'\x00\xff' ; b'\xc3\xa9' ; b' x ' ; b'%' ; b'\x01\x02\x03\x04'",
    "DATE": """DATE '1970-01-01' ; DATE '2024-02-29' ; DATE '2021-01-03' ; DATE '2019-12-30' ; DATE '2023-03-12' ;
        DATE '1999-12-31' ; DATE '0001-01-01' ; DATE '9999-12-31'""",
    "TIMESTAMP": """TIMESTAMP '1970-01-01 00:00:00Z' ; TIMESTAMP '2024-02-29 23:59:59.999999999Z' ;
        TIMESTAMP '2023-03-12 02:30:00' ; TIMESTAMP '2023-11-05 01:30:00.25' ; TIMESTAMP '1969-12-31 23:59:59.9995Z' ;
        TIMESTAMP '2021-01-03 05:00:00+05:30' ; TIMESTAMP '0001-01-01 00:00:00Z' ; TIMESTAMP '9999-12-31 23:59:59Z'""",
    "INTERVAL": """INTERVAL 0 DAY ; INTERVAL 1 MONTH ; INTERVAL -30 DAY ; INTERVAL 25 HOUR ; INTERVAL 10000 YEAR ;
        INTERVAL '1-2 -3 4:5:6.789' YEAR TO SECOND ; INTERVAL '-0:0:0.000000001' HOUR TO SECOND""",
    "JSON": """JSON 'null' ; JSON '1' ; JSON '-2.5' ; JSON '1e20' ; JSON 'true' ; JSON '"12"' ; JSON '"é"' ;
        JSON '[]' ; JSON '[1, 2, null]' ; JSON '["a", "b"]' ; JSON '{"a": {"b": [1, {"c": null}]}, "b": "x"}' ;
        JSON '{"a": []}'""",
    "INTS": "ARRAY<INT64>[] ; [1] ; [3, 1, 2] ; [1, NULL, 1] ; [65, 233, 1114112]",
    "STRINGS": "ARRAY<STRING>[] ; ['a'] ; ['b', 'a', 'b'] ; ['', NULL, 'c']",
    "ZONE": "'UTC' ; 'Asia/Kathmandu' ; 'Europe/Berlin' ; '-03:30' ; '+14' ; 'Nowhere'",
    "PATH": "'$' ; '$.a' ; '$.a.b' ; '$.a.b[1].c' ; '$[0]' ; '$[3]' ; '$.b' ; '$.a[1]'",
    "PATTERN": r"'a' ; '' ; '[a-c]+' ; '(b)|c' ; '^.' ; r'\d*' ; r'(?i)x' ; ',?' ; '('",
    "LIKE": r"'' ; 'a' ; '%' ; 'a%' ; '%c' ; '_b%' ; '%X%X%' ; '___' ; '%é' ; r'a\%' ; r'%\\' ; LOWER('A_')",
    "DATE_FORMAT": """'%Y-%m-%d' ; '%Y%m%d' ; '%a %b %e %Y' ; '%g-%V-%u' ; '%j %U %W %w' ; '%D' ; '%C%y %Q' ;
        '%A %B' ; '%E4Y'""",
    "TIME_FORMAT": "'%Y-%m-%d %T' ; '%I:%M %p' ; '%E*S %Ez' ; '%E3S %z' ; '%s' ; '%R' ; '%m/%dT%H:%M:%E*S%Ez'",
    "DATE_STEP": "DAY ; WEEK ; MONTH ; QUARTER ; YEAR",
    "DATE_PART": "DAY ; WEEK ; ISOWEEK ; MONTH ; QUARTER ; YEAR ; ISOYEAR",
    "TIME_PART": "NANOSECOND ; MICROSECOND ; MILLISECOND ; SECOND ; MINUTE ; HOUR ; DAY",
    "COMPARE": "= ; != ; < ; <= ; > ; >=",
}

# `T` is one type throughout a form, and `ANY` any type.
_FORMS = {
    "BOOL": """{T} {COMPARE} {T} ; {INT64} {COMPARE} {FLOAT64} ; {NUMERIC} {COMPARE} {INT64} ; {T} IS NULL ;
        {T} BETWEEN {T} AND {T} ; {T} IN ({T}, {T}) ; {T} NOT IN ({T}, NULL) ; {T} IS DISTINCT FROM {T} ;
        ({T}, {INT64}) = ({T}, {INT64}) ; {INT64} IN UNNEST({INTS}) ; NOT {BOOL} ; {BOOL} IS NOT FALSE ;
        {BOOL} AND {BOOL} ; {BOOL} OR {BOOL} ; {STRING} LIKE {LIKE} ; {BYTES} LIKE {BYTES} ; IS_NAN({FLOAT64}) ;
        IS_INF({FLOAT64}) ; STARTS_WITH({STRING}, {STRING}) ; ENDS_WITH({BYTES}, {BYTES}) ; CAST({INT64} AS BOOL) ;
        SAFE_CAST({STRING} AS BOOL) ; REGEXP_CONTAINS({STRING}, {PATTERN}) ; ARRAY_IS_DISTINCT({INTS}) ;
        ARRAY_INCLUDES({INTS}, {INT64}) ; ARRAY_INCLUDES_ALL({INTS}, {INTS}) ; LAX_BOOL({JSON}) ; BOOL({JSON}) ;
        ARRAY_INCLUDES_ANY({STRINGS}, {STRINGS}) ; JSON_CONTAINS({JSON}, {JSON})""",
    "INT64": """{INT64} + {INT64} ; {INT64} - {INT64} ; {INT64} * {INT64} ; - {INT64} ; ~ {INT64} ;
        {INT64} & {INT64} ; {INT64} | {INT64} ; {INT64} ^ {INT64} ; {INT64} << {SMALL} ; {INT64} >> {INT64} ;
        DIV({INT64}, {INT64}) ; MOD({INT64}, {INT64}) ; ABS({INT64}) ; SIGN({INT64}) ; SAFE_ADD({INT64}, {INT64}) ;
        SAFE_NEGATE({INT64}) ; SAFE_MULTIPLY({INT64}, {INT64}) ; BIT_COUNT({INT64}) ; CAST({FLOAT64} AS INT64) ;
        CAST({NUMERIC} AS INT64) ; CAST({BOOL} AS INT64) ; SAFE_CAST({STRING} AS INT64) ; LENGTH({STRING}) ;
        BYTE_LENGTH({STRING}) ; STRPOS({STRING}, {STRING}) ; FARM_FINGERPRINT({STRING}) ; ARRAY_LENGTH({STRINGS}) ;
        {INTS}[OFFSET({SMALL})] ; {INTS}[SAFE_ORDINAL({SMALL})] ; ARRAY_FIRST({INTS}) ; ARRAY_MAX({INTS}) ;
        UNIX_DATE({DATE}) ; UNIX_SECONDS({TIMESTAMP}) ; UNIX_MILLIS({TIMESTAMP}) ; UNIX_MICROS({TIMESTAMP}) ;
        INT64({JSON}) ; LAX_INT64({JSON}) ; EXTRACT({DATE_PART} FROM {DATE}) ; EXTRACT(DAYOFWEEK FROM {TIMESTAMP}) ;
        EXTRACT({TIME_PART} FROM {TIMESTAMP} AT TIME ZONE {ZONE}) ; EXTRACT({TIME_PART} FROM {INTERVAL}) ;
        DATE_DIFF({DATE}, {DATE}, {DATE_PART}) ; TIMESTAMP_DIFF({TIMESTAMP}, {TIMESTAMP}, {TIME_PART}) ;
        (SELECT SUM(n) FROM UNNEST({INTS}) n) ; (SELECT COUNT(DISTINCT s) FROM UNNEST({STRINGS}) s)""",
    "FLOAT64": """{FLOAT64} + {FLOAT64} ; {FLOAT64} - {INT64} ; {FLOAT64} * {FLOAT64} ; {FLOAT64} / {FLOAT64} ;
        {INT64} / {INT64} ; {NUMERIC} * ABS({FLOAT64}) ; {FLOAT32} + {FLOAT32} ; - {FLOAT64} ; ABS({FLOAT64}) ;
        SIGN({FLOAT64}) ; ROUND({FLOAT64}) ; ROUND({FLOAT64}, {SMALL}) ; TRUNC({FLOAT64}, {SMALL}) ; CEIL({FLOAT64}) ;
        FLOOR({INT64}) ; SQRT({FLOAT64}) ; POW({FLOAT64}, {FLOAT64}) ; EXP({FLOAT64}) ; LN({FLOAT64}) ;
        LOG({FLOAT64}, {FLOAT64}) ; LOG10({FLOAT64}) ; SIN({FLOAT64}) ; ACOS({FLOAT64}) ; COSH({FLOAT64}) ;
        SINH({FLOAT64}) ; ATANH({FLOAT64}) ; ACOSH({FLOAT64}) ; ATAN2({FLOAT64}, {FLOAT64}) ;
        IEEE_DIVIDE({FLOAT64}, {FLOAT64}) ; SAFE_DIVIDE({INT64}, {INT64}) ; CAST({INT64} AS FLOAT64) ;
        CAST({NUMERIC} AS FLOAT64) ; CAST({FLOAT32} AS FLOAT64) ; SAFE_CAST({STRING} AS FLOAT64) ; FLOAT64({JSON}) ;
        LAX_FLOAT64({JSON}) ; (SELECT AVG(n) FROM UNNEST({INTS}) n)""",
    "FLOAT32": "CAST({FLOAT64} AS FLOAT32) ; CAST({INT64} AS FLOAT32) ; - {FLOAT32} ; ABS({FLOAT32})",
    "NUMERIC": """{NUMERIC} + {NUMERIC} ; {NUMERIC} - {INT64} ; {NUMERIC} * {NUMERIC} ; {NUMERIC} / {NUMERIC} ;
        - {NUMERIC} ; ABS({NUMERIC}) ; SIGN({NUMERIC}) ; ROUND({NUMERIC}, {SMALL}) ; TRUNC({NUMERIC}, {SMALL}) ;
        CEIL({NUMERIC}) ; FLOOR({NUMERIC}) ; MOD({NUMERIC}, {NUMERIC}) ; DIV({NUMERIC}, {NUMERIC}) ; SQRT({NUMERIC}) ;
        POW({NUMERIC}, {SMALL}) ; LN({NUMERIC}) ; EXP({NUMERIC}) ; SAFE_DIVIDE({NUMERIC}, {NUMERIC}) ;
        CAST({INT64} AS NUMERIC) ; SAFE_CAST({FLOAT64} AS NUMERIC) ; SAFE_CAST({STRING} AS NUMERIC)""",
    "STRING": r"""{STRING} || {STRING} ; CAST({T} AS STRING) ; FORMAT('%t', {ANY}) ; FORMAT('%T', {ANY}) ;
        FORMAT('%05d|%+x', {INT64}, {INT64}) ; FORMAT("%'d", {INT64}) ; FORMAT('%.2f %e', {FLOAT64}, {NUMERIC}) ;
        FORMAT('%g %8.3g', {NUMERIC}, {FLOAT64}) ;
        FORMAT('%-4s|%.2s', {LIKE}, {LIKE}) ; LOWER({STRING}) ;
        UPPER({STRING}) ; REVERSE({STRING}) ; TRIM({STRING}) ; LTRIM({STRING}, {STRING}) ; RTRIM({STRING}, {STRING}) ;
        SUBSTR({STRING}, {INT64}) ; SUBSTR({STRING}, {SMALL}, {SMALL}) ; LPAD({STRING}, {SMALL}) ;
        RPAD({STRING}, {SMALL}, {STRING}) ; REPEAT({STRING}, {SMALL}) ; REPLACE({STRING}, {STRING}, {STRING}) ;
        REGEXP_EXTRACT({STRING}, {PATTERN}) ; REGEXP_REPLACE({STRING}, {PATTERN}, r'<\0>') ; SOUNDEX({STRING}) ;
        TO_HEX({BYTES}) ; TO_BASE64({BYTES}) ; SAFE_CONVERT_BYTES_TO_STRING({BYTES}) ; CODE_POINTS_TO_STRING({INTS}) ;
        ARRAY_TO_STRING({STRINGS}, {STRING}) ; ARRAY_TO_STRING({STRINGS}, '-', {STRING}) ;
        FORMAT_DATE({DATE_FORMAT}, {DATE}) ; STRING({TIMESTAMP}, {ZONE}) ;
        FORMAT_TIMESTAMP({TIME_FORMAT}, {TIMESTAMP}, {ZONE}) ; FORMAT_TIMESTAMP({DATE_FORMAT}, {TIMESTAMP}) ;
        JSON_VALUE({JSON}, {PATH}) ; JSON_TYPE({JSON}) ; LAX_STRING({JSON}) ; TO_JSON_STRING({JSON}) ;
        JSON_QUERY(TO_JSON_STRING({JSON}), {PATH}) ; NET.IP_TO_STRING({BYTES}) ; NET.HOST({STRING})""",
    "BYTES": """{BYTES} || {BYTES} ; CAST({STRING} AS BYTES) ; ~ {BYTES} ; {BYTES} ^ {BYTES} ; {BYTES} << {SMALL} ;
        UPPER({BYTES}) ; SUBSTR({BYTES}, {SMALL}, {SMALL}) ; TRIM({BYTES}, {BYTES}) ;
        LPAD({BYTES}, {SMALL}, {BYTES}) ; REPLACE({BYTES}, {BYTES}, {BYTES}) ; SAFE.FROM_HEX({STRING}) ;
        SAFE.FROM_BASE64({STRING}) ; SHA1({STRING}) ; CODE_POINTS_TO_BYTES({INTS}) ;
        NET.SAFE_IP_FROM_STRING({STRING}) ; NET.IPV4_FROM_INT64({INT64})""",
    "DATE": """DATE_ADD({DATE}, INTERVAL {INT64} {DATE_STEP}) ; DATE_SUB({DATE}, INTERVAL {SMALL} {DATE_STEP}) ;
        DATE_TRUNC({DATE}, {DATE_PART}) ; DATE({TIMESTAMP}) ; DATE({TIMESTAMP}, {ZONE}) ;
        DATE(2024, {SMALL}, {SMALL}) ; DATE_FROM_UNIX_DATE({INT64}) ; SAFE_CAST({STRING} AS DATE) ;
        CAST({TIMESTAMP} AS DATE)""",
    "TIMESTAMP": """TIMESTAMP_ADD({TIMESTAMP}, INTERVAL {INT64} {TIME_PART}) ; {TIMESTAMP} + {INTERVAL} ;
        TIMESTAMP_SUB({TIMESTAMP}, INTERVAL {SMALL} {TIME_PART}) ; TIMESTAMP_TRUNC({TIMESTAMP}, {TIME_PART}, {ZONE}) ;
        TIMESTAMP_TRUNC({TIMESTAMP}, {DATE_PART}) ; TIMESTAMP({DATE}, {ZONE}) ; CAST({DATE} AS TIMESTAMP) ;
        TIMESTAMP_SECONDS({INT64}) ; TIMESTAMP_MILLIS({INT64}) ; TIMESTAMP_MICROS({INT64}) ;
        SAFE_CAST({STRING} AS TIMESTAMP)""",
    "INTERVAL": """{INTERVAL} + {INTERVAL} ; {INTERVAL} - {INTERVAL} ; - {INTERVAL} ; {INTERVAL} * {SMALL} ;
        {INTERVAL} / {SMALL} ; {TIMESTAMP} - {TIMESTAMP} ; INTERVAL {INT64} {TIME_PART} ; JUSTIFY_DAYS({INTERVAL}) ;
        JUSTIFY_HOURS({INTERVAL}) ; JUSTIFY_INTERVAL({INTERVAL}) ; MAKE_INTERVAL({SMALL}, {SMALL}, hour => {INT64}) ;
        SAFE_CAST({STRING} AS INTERVAL)""",
    "JSON": """TO_JSON({ANY}) ; JSON_ARRAY({ANY}, {ANY}) ; JSON_OBJECT({STRING}, {ANY}) ; SAFE.PARSE_JSON({STRING}) ;
        JSON_QUERY({JSON}, {PATH}) ; {JSON}.a ; {JSON}[{SMALL}] ; JSON_SET({JSON}, {PATH}, {ANY}) ;
        JSON_REMOVE({JSON}, {PATH}) ; JSON_STRIP_NULLS({JSON}) ; JSON_ARRAY_APPEND({JSON}, {PATH}, {ANY}) ;
        JSON_ARRAY_INSERT({JSON}, {PATH}, {ANY})""",
    "INTS": """[{INT64}, {INT64}] ; {INTS} || {INTS} ; ARRAY_REVERSE({INTS}) ; ARRAY_SLICE({INTS}, {SMALL}, {SMALL}) ;
        GENERATE_ARRAY({SMALL}, {SMALL}, {SMALL}) ; TO_CODE_POINTS({STRING}) ; INT64_ARRAY({JSON}) ;
        ARRAY_FILTER({INTS}, n -> n > {SMALL}) ; ARRAY_TRANSFORM({INTS}, (n, i) -> n * i)""",
    "STRINGS": """[{STRING}, {STRING}] ; SPLIT({STRING}) ; SPLIT({STRING}, {STRING}) ; JSON_KEYS({JSON}) ;
        REGEXP_EXTRACT_ALL({STRING}, {PATTERN}) ; JSON_VALUE_ARRAY({JSON}, {PATH}) ;
        ARRAY(SELECT s FROM UNNEST({STRINGS}) s ORDER BY s DESC)""",
}
_OF_ANY_TYPE = "IF({BOOL}, {T}, {T}) ; COALESCE({T}, {T}) ; IFERROR({T}, {T}) ; CASE {INT64} WHEN {SMALL} THEN {T} END"
_OF_ORDERED_TYPES = "NULLIF({T}, {T}) ; GREATEST({T}, {T}) ; LEAST({T}, {T}, {T})"
_SPELLINGS = {"INTS": "ARRAY<INT64>", "STRINGS": "ARRAY<STRING>"}

TYPES = list(_FORMS)
_ORDERED = [name for name in TYPES if name not in ("JSON", "INTS", "STRINGS")]


def _items(text):
    return re.split(r" ;\s+", text)


def random_expression(random, type_, depth, parts):
    """Each expression that fills a hole is added to `parts`."""
    if type_ not in _FORMS:
        return random.choice(_items(_LEAVES[type_]))
    if depth == 0 or random.random() < 0.1:
        null = f"CAST(NULL AS {_SPELLINGS.get(type_, type_)})"
        return f"({null if random.random() < 0.06 else random.choice(_items(_LEAVES[type_]))})"
    forms, shared = _items(_FORMS[type_]), random.choice(_ORDERED)
    if random.random() < 0.12:
        forms, shared = _items(_OF_ANY_TYPE) + _items(_OF_ORDERED_TYPES) * (type_ in _ORDERED), type_

    def fill(hole):
        wanted = {"T": shared, "ANY": random.choice(TYPES)}.get(hole[1], hole[1])
        text = random_expression(random, wanted, random.randrange(depth), parts)
        parts.extend([text] * (wanted in _FORMS))
        return text

    return f"({re.sub('{([A-Z_0-9]+)}', fill, random.choice(forms))})"
