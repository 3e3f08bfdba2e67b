"""The tables of `pg_catalog`, and their columns. A column is text, unless a colon and a type follow its name."""

from placemat.sql import catalog
from placemat.sql.postgres.typenames import TYPES
from placemat.sql.types import array_of

COLUMNS = {
    "pg_am": "oid:oid amname amtype",
    "pg_attrdef": "oid:oid adrelid:oid adnum:int adbin",
    "pg_attribute": """
        attrelid:oid attname atttypid:oid attstattarget:int attlen:int attnum:int attndims:int attcacheoff:int
        atttypmod:int attbyval:bool attalign attstorage attcompression attnotnull:bool atthasdef:bool atthasmissing:bool
        attidentity attgenerated attisdropped:bool attislocal:bool attinhcount:int attcollation:oid attoptions:text[]
        attfdwoptions:text[]
    """,
    "pg_class": """
        oid:oid relname relnamespace:oid reltype:oid reloftype:oid relowner:oid relam:oid relfilenode:oid
        reltablespace:oid relpages:int reltuples:float relallvisible:int reltoastrelid:oid relhasindex:bool
        relisshared:bool relpersistence relkind relnatts:int relchecks:int relhasrules:bool relhastriggers:bool
        relhassubclass:bool relrowsecurity:bool relforcerowsecurity:bool relispopulated:bool relreplident
        relispartition:bool relrewrite:oid relfrozenxid:int relminmxid:int reloptions:text[] relpartbound
    """,
    "pg_collation": """
        oid:oid collname collnamespace:oid collowner:oid collprovider collisdeterministic:bool collencoding:int
        collcollate collctype colliculocale collversion
    """,
    "pg_constraint": """
        oid:oid conname connamespace:oid contype condeferrable:bool condeferred:bool convalidated:bool conrelid:oid
        contypid:oid conindid:oid conparentid:oid confrelid:oid confupdtype confdeltype confmatchtype conislocal:bool
        coninhcount:int connoinherit:bool conkey:int[] confkey:int[] conpfeqop:oid[] conppeqop:oid[] conffeqop:oid[]
        conexclop:oid[] confdelsetcols:int[] conbin
    """,
    "pg_index": """
        indexrelid:oid indrelid:oid indnatts:int indnkeyatts:int indisunique:bool indnullsnotdistinct:bool
        indisprimary:bool indisexclusion:bool indimmediate:bool indisclustered:bool indisvalid:bool indcheckxmin:bool
        indisready:bool indislive:bool indisreplident:bool indkey:int[] indcollation:oid[] indclass:oid[]
        indoption:int[] indexprs indpred
    """,
    "pg_indexes": "schemaname tablename indexname tablespace indexdef",
    "pg_namespace": "oid:oid nspname nspowner:oid",
    "pg_proc": """
        oid:oid proname pronamespace:oid proowner:oid prolang:oid procost:float prorows:float provariadic:oid prokind
        prosecdef:bool proleakproof:bool proisstrict:bool proretset:bool provolatile proparallel pronargs:int
        pronargdefaults:int prorettype:oid proargtypes:oid[] proallargtypes:oid[] proargmodes:text[] proargdefaults
        protrftypes:oid[] prosrc:text[] probin:text[] prosqlbody proconfig:text[]
    """,
    "pg_sequence": """
        seqrelid:oid seqtypid:oid seqstart:int seqincrement:int seqmax:int seqmin:int seqcache:int seqcycle:bool
    """,
    "pg_sequences": """
        schemaname sequencename sequenceowner start_value:int min_value:int max_value:int increment_by:int cycle:bool
        cache_size:int last_value:int
    """,
    "pg_settings": """
        name setting unit category short_desc extra_desc context vartype source min_val max_val enumvals:text[] boot_val
        reset_val sourcefile sourceline:int pending_restart:bool
    """,
    "pg_tables": """
        schemaname tablename tableowner tablespace hasindexes:bool hasrules:bool hastriggers:bool rowsecurity:bool
    """,
    "pg_type": """
        oid:oid typname typnamespace:oid typowner:oid typlen:int typbyval:bool typtype typcategory typispreferred:bool
        typisdefined:bool typdelim typrelid:oid typelem:oid typarray:oid typalign typstorage typnotnull:bool
        typbasetype:oid typtypmod:int typndims:int typcollation:oid typdefaultbin typdefault
    """,
    "pg_views": "schemaname viewname viewowner definition",
    # The rest have no rows in Spanner. They let tools that ask about them run.
    "pg_available_extension_versions": """
        name version installed:bool superuser:bool trusted:bool relocatable:bool schema requires:text[] comment
    """,
    "pg_available_extensions": "name default_version installed_version comment",
    "pg_config": "name setting",
    "pg_cursors": "name statement is_holdable:bool is_binary:bool is_scrollable:bool creation_time:timestamptz",
    "pg_description": "objoid:oid classoid:oid objsubid:int description",
    "pg_enum": "oid:oid enumtypid:oid enumsortorder:float enumlabel",
    "pg_file_settings": "sourcefile sourceline:int seqno:int name setting applied:bool error",
    "pg_hba_file_rules": """
        rule_number:int file_name line_number:int type database:text[] user_name:text[] address netmask auth_method
        options:text[] error
    """,
    "pg_matviews": "schemaname matviewname matviewowner tablespace hasindexes:bool ispopulated:bool definition",
    "pg_policies": "schemaname tablename policyname permissive roles:text[] cmd qual with_check",
    "pg_prepared_xacts": "transaction:int gid prepared:timestamptz owner database",
    "pg_publication_tables": "pubname schemaname tablename attnames:text[] rowfilter",
    "pg_roles": """
        rolname rolsuper:bool rolinherit:bool rolcreaterole:bool rolcreatedb:bool rolcanlogin:bool rolreplication:bool
        rolconnlimit:int rolpassword rolvaliduntil:timestamptz rolbypassrls:bool rolconfig:text[] oid:oid
    """,
    "pg_rules": "schemaname tablename rulename definition",
    "pg_shmem_allocations": "name off:int size:int allocated_size:int",
}


def columns_of(table_name: str) -> list[catalog.Column]:
    columns = []
    for declared in COLUMNS[table_name].split():
        name, _, type_name = declared.partition(":")
        scalar = TYPES[type_name.removesuffix("[]") or "text"]
        columns.append(catalog.Column(name, array_of(scalar) if type_name.endswith("[]") else scalar))
    return columns
