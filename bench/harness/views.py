"""Bigtable's materialized views, which the load generator cannot wait for."""

import grpc
import msgspec

from bench.harness.servers import Server
from placemat.rpc.control_requests import Settle, method_path
from placemat.rpc.messages import Message, Package

INSTANCE = "projects/bench/instances/bench"
"""The load generator's too."""

admin = Package("google.bigtable.admin.v2")


def channel_to(server: Server) -> grpc.Channel:
    return grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)])


def call(channel: grpc.Channel, method: str, request: Message) -> list[bytes]:
    return list(channel.unary_stream(f"/google.bigtable.{method}")(request.SerializeToString()))


def create_view(channel: grpc.Channel, view_id: str, query: str) -> None:
    """Return once the view is filled."""
    view = {"query": query}
    request = admin.CreateMaterializedViewRequest(parent=INSTANCE, materialized_view_id=view_id, materialized_view=view)
    call(channel, "admin.v2.BigtableInstanceAdmin/CreateMaterializedView", request)
    channel.unary_unary(method_path(Settle))(msgspec.json.encode(Settle()))


def delete_view(channel: grpc.Channel, view_id: str) -> None:
    request = admin.DeleteMaterializedViewRequest(name=f"{INSTANCE}/materializedViews/{view_id}")
    call(channel, "admin.v2.BigtableInstanceAdmin/DeleteMaterializedView", request)
