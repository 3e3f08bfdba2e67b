"""A server with TLS and tokens, something of each kind in it, and ways to call it as one principal or another."""

import secrets
import time
from contextlib import ExitStack

import grpc
import requests
import trustme
from google.protobuf import message_factory

import placemat
from placemat.client.channel import Caller
from placemat.client.grpc_channel import GrpcChannel
from placemat.client.session import open_session
from placemat.client.targets import resolve
from placemat.rpc.messages import pool
from placemat.rpc.services import BIGTABLE, DATABASE_ADMIN, SPANNER, TABLE_ADMIN
from placemat.runtime.errors import StatusError
from placemat.sql.dialect import Dialect

PROJECT = "projects/acme"
INSTANCE = f"{PROJECT}/instances/main"
DATABASE, TABLE = f"{INSTANCE}/databases/shop", f"{INSTANCE}/tables/orders"
VIEW = f"{TABLE}/authorizedViews/europe"
NAMES = ("root", "ada", "bob", "eve", "scraper")
TOKENS = {name: secrets.token_urlsafe() for name in (*NAMES, "servers")}
_NAME_FIELDS = ("name", "parent", "resource", "table_name", "instance_name", "database", "session")


def write_credentials(folder):
    """Return the arguments of a `placemat.Server`."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1", "localhost")
    files = {name: folder / f"{name}.pem" for name in ("tls_ca", "tls_certificate", "tls_key")}
    authority.cert_pem.write_to_path(files["tls_ca"])
    certificate.cert_chain_pems[0].write_to_path(files["tls_certificate"])
    certificate.private_key_pem.write_to_path(files["tls_key"])
    lines = ['administrators = "user:root"', 'monitors = "user:scraper"', f'servers = "{TOKENS["servers"]}"']
    lines += ["[principals]", *(f'"user:{name}" = "{TOKENS[name]}"' for name in NAMES)]
    tokens = folder / "tokens.toml"
    tokens.touch(0o600)
    tokens.write_text("\n".join(lines))
    return files | {"tokens": tokens}


def replace_in(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def naming(method, resource):
    """A request that has `resource` wherever a name goes."""
    request = message_factory.GetMessageClass(method.input_type)()
    for field in method.input_type.fields:
        if field.name in _NAME_FIELDS and field.type == field.TYPE_STRING:
            setattr(request, field.name, resource)
        elif field.message_type and "name" in field.message_type.fields_by_name and not field.is_repeated:
            getattr(request, field.name).name = resource
    return request.SerializeToString()


def method_of(path):
    return pool.FindMethodByName(path.lstrip("/").replace("/", "."))


def set_cell(row_key, value):
    return {"row_key": row_key, "mutations": [{"set_cell": {"family_name": "info", "value": value}}]}


class Secured(ExitStack):
    def __init__(self, credentials, **options):
        super().__init__()
        self.credentials = credentials
        self.server = placemat.Server(**credentials, **options)
        self._channels = {}

    def __enter__(self):
        self.server.start()
        self.callback(self.server.stop)
        self.root = self.caller("root")
        self.browser = self.new_browser()
        return self

    def channel(self, name):
        """A name that has no token stands for a wrong token, and None for no token."""
        if name not in self._channels:
            tls = grpc.ssl_channel_credentials(self.credentials["tls_ca"].read_bytes())
            self._channels[name] = self.enter_context(GrpcChannel(self.server.address, TOKENS.get(name, name), tls))
        return self._channels[name]

    def caller(self, name):
        return Caller(self.channel(name))

    def paths(self):
        return [path.decode() for path in self.server._lifecycle._router.methods]

    def status(self, name, path, request, headers=None):
        responses = self.channel(name).call(path, request, headers or {})
        try:
            next(responses, None)
        except StatusError as error:
            return error.code.name
        responses.close()
        return "OK"

    def new_browser(self):
        browser = self.enter_context(requests.Session())
        browser.trust_env, browser.verify = False, str(self.credentials["tls_ca"])
        return browser

    def http(self, name, method, path, headers=None, **options):
        headers = (headers or {}) | ({"authorization": f"Bearer {TOKENS.get(name, name)}"} if name else {})
        url = self.server.http + path
        return self.browser.request(method, url, headers=headers, allow_redirects=False, timeout=20, **options)

    def sql(self, name, target, *statements):
        channel = self.channel(name)
        with open_session(channel, resolve(channel, target, create=Dialect.SPANNER)) as session:
            return [list(session.execute(statement).rows) for statement in statements][-1]

    def grant(self, resource, **roles):
        """Replace a policy by one that gives each name its role."""
        service = DATABASE_ADMIN if "/databases/" in resource else TABLE_ADMIN
        bindings = [{"role": f"roles/{role}", "members": [f"user:{name}"]} for name, role in roles.items()]
        self.root.call(service, "SetIamPolicy", resource=resource, policy={"bindings": bindings})

    def add_table(self):
        self.root.call(
            TABLE_ADMIN, "CreateTable", parent=INSTANCE, table_id="orders", table={"column_families": {"info": {}}}
        )
        view = {"subset_view": {"row_prefixes": [b"eu#"], "family_subsets": {"info": {"qualifier_prefixes": [b""]}}}}
        self.root.complete(
            TABLE_ADMIN, "CreateAuthorizedView", parent=TABLE, authorized_view_id="europe", authorized_view=view
        )
        self.root.call(BIGTABLE, "MutateRow", table_name=TABLE, **set_cell(b"us#1", b"hidden"))

    def add_database(self):
        ddl = "CREATE TABLE Item (id INT64, name STRING(MAX)) PRIMARY KEY (id)"
        self.sql("root", DATABASE, ddl, "INSERT Item (id, name) VALUES (1, 'teapot')")

    def add_everything(self):
        """Return the names of what there is then, but for the authorized view."""
        self.add_table()
        self.add_database()
        session = self.root.call(SPANNER, "CreateSession", database=DATABASE).name
        cluster, expiry = f"{INSTANCE}/clusters/main-c1", {"seconds": int(time.time()) + 86_400}
        backup = {"source_table": TABLE, "expire_time": expiry}
        copying = self.root.call(TABLE_ADMIN, "CreateBackup", parent=cluster, backup_id="copy", backup=backup)
        altering = self.root.call(DATABASE_ADMIN, "UpdateDatabaseDdl", database=DATABASE, statements=["CREATE ROLE R"])
        self.server.settle()
        return [PROJECT, INSTANCE, TABLE, DATABASE, session, f"{cluster}/backups/copy", copying.name, altering.name]
