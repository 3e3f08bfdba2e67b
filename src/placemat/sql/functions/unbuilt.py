"""Functions that Google documents and Placemat lacks, so that they can be told from misspellings."""

from placemat.sql.dialect import Dialect

# A name that ends in an underscore or a dot stands for all that start with it.
_NAMES = {
    Dialect.SPANNER: """
        AI. ML. MYSQL. TOKEN TOKENIZE_ TOKENLIST_CONCAT DEBUG_TOKENLIST SEARCH SEARCH_ SCORE SCORE_NGRAMS SNIPPET
        APPROX_COSINE_DISTANCE APPROX_DOT_PRODUCT APPROX_EUCLIDEAN_DISTANCE
        DESTINATION_NODE_ID SOURCE_NODE_ID ELEMENT_ID ELEMENT_DEFINITION_NAME EDGES NODES LABELS PROPERTY_NAMES
        PATH PATH_FIRST PATH_LAST PATH_LENGTH IS_ACYCLIC IS_SIMPLE IS_TRAIL IS_FIRST
    """,
    Dialect.BIGTABLE: "ST_ S2_ CLUSTER_ATTRIBUTE",
    Dialect.POSTGRESQL: """
        SPANNER. PG_ PG. JSON_ JSONB_ REGEXP_ ARRAY_ MAKE_ TO_ QUOTE_ CURRENT_ STDDEV STDDEV_ VAR_ VARIANCE
        UNNEST DATE_PART DATE_BIN AGE TIMEZONE CLOCK_TIMESTAMP FORMAT CONCAT_WS INITCAP TRANSLATE
        ENCODE DECODE OVERLAY STRING_TO_ARRAY RANDOM CBRT GCD LCM WIDTH_BUCKET VERSION SESSION_USER USER LOCALTIME
        LOCALTIMESTAMP CURRVAL SETVAL @@ |/ ||/
    """,
}

PARTLY_BUILT = ("||", "CONCAT", "ARRAY_TO_STRING", "MD5", "POSITION", "LTRIM", "RTRIM")
"""In PostgreSQL these take more types than they do here."""


def is_unbuilt(name: str, dialect: Dialect) -> bool:
    return any(name.startswith(entry) if entry[-1] in "_." else name == entry for entry in _NAMES[dialect].split())
