"""Write the descriptors of every API that Placemat serves to a file, from Google's installed client packages.

The build runs this, so that the server never imports those packages: they take longer to load than it takes to start.
Each method carries its REST routes as the option `google.api.http`, as in Google's own definitions.
"""

import ast
import importlib
import inspect
import re
import sys
import typing
from pathlib import Path
from typing import Any

from google.api import annotations_pb2
from google.protobuf import descriptor_pool
from google.protobuf.descriptor_pb2 import (
    DescriptorProto,
    FileDescriptorProto,
    FileDescriptorSet,
    MethodDescriptorProto,
)

# These packages describe their messages but not their services, so the methods are read off each gRPC transport.
TRANSPORTS = {
    "bigtable_v2.services.bigtable": "Bigtable",
    "bigtable_admin_v2.services.bigtable_instance_admin": "BigtableInstanceAdmin",
    "bigtable_admin_v2.services.bigtable_table_admin": "BigtableTableAdmin",
    "spanner_v1.services.spanner": "Spanner",
    "spanner_admin_database_v1.services.database_admin": "DatabaseAdmin",
    "spanner_admin_instance_v1.services.instance_admin": "InstanceAdmin",
}
PROTOBUF_MODULES = [
    "google.longrunning.operations_proto_pb2",
    "google.rpc.error_details_pb2",
    "grpc_health.v1.health_pb2",
]
OPERATIONS_FILE = "google/longrunning/operations.proto"


class Extraction:
    """Files in an order that loads: each after those that it depends on."""

    def __init__(self) -> None:
        self.files: dict[str, FileDescriptorProto] = {}

    def add_file(self, file: Any) -> None:
        if file.name not in self.files:
            for dependency in file.dependencies:
                self.add_file(dependency)
            self.files[file.name] = FileDescriptorProto.FromString(file.serialized_pb)
            for message in self.files[file.name].message_type:
                _restore_field_names(message)

    def add_service(self, module_name: str, service_name: str) -> None:
        package = importlib.import_module(f"google.cloud.{module_name.split('.')[0]}.types")
        for member in vars(package).values():  # Some messages, such as operations' metadata, are in no method.
            if hasattr(member, "pb"):
                self.add_file(member.pb().DESCRIPTOR.file)

        module = importlib.import_module(f"google.cloud.{module_name}.transports.grpc")
        rest = getattr(
            importlib.import_module(f"google.cloud.{module_name}.transports"), f"{service_name}RestTransport"
        )
        file = FileDescriptorProto(name=f"{module_name}.proto", syntax="proto3")
        service = file.service.add(name=service_name)
        for member in vars(getattr(module, f"{service_name}GrpcTransport")).values():
            source = inspect.getsource(member.fget) if isinstance(member, property) and member.fget else ""
            if stub := re.search(rf'unary_(unary|stream)\(\s*"/([\w.]+)\.{service_name}/(\w+)"', source):
                (request,), response = typing.get_args(typing.get_type_hints(member.fget)["return"])
                file.package = stub[2]
                method = service.method.add(
                    name=stub[3],
                    server_streaming=stub[1] == "stream",
                    input_type=self._use(request, file),
                    output_type=self._use(response, file),
                )
                _add_routes(method, getattr(getattr(rest, f"_Base{method.name}"), "_get_http_options", list)())
        self.files[file.name] = file
        if hasattr(rest, "operations_client"):
            self._add_operation_routes(inspect.getsource(rest.operations_client.fget))

    def _add_operation_routes(self, source: str) -> None:
        """Each service has routes of its own to the one Operations service, listed in the source of its transport."""
        for method in self.files[OPERATIONS_FILE].service[0].method:
            if listed := re.search(rf'Operations\.{method.name}": (\[.*?\])', source, re.DOTALL):
                _add_routes(method, ast.literal_eval(listed[1]))

    def _use(self, message_class: Any, file: FileDescriptorProto) -> str:
        descriptor = (message_class.pb() if hasattr(message_class, "pb") else message_class).DESCRIPTOR
        self.add_file(descriptor.file)
        if descriptor.file.name not in file.dependency:
            file.dependency.append(descriptor.file.name)
        return f".{descriptor.full_name}"


def _add_routes(method: MethodDescriptorProto, routes: list[dict[str, str]]) -> None:
    for route in routes:
        rule = method.options.Extensions[annotations_pb2.http]
        if rule.WhichOneof("pattern"):
            rule = rule.additional_bindings.add()
        setattr(rule, route["method"], route["uri"])
        rule.body = route.get("body", "")


def _restore_field_names(message: DescriptorProto) -> None:
    """Undo the clients' renaming of fields such as `type` to `type_`."""
    for field in message.field:
        field.name = field.name.removesuffix("_")
    for nested in message.nested_type:
        _restore_field_names(nested)


def main(output: Path) -> None:
    extraction = Extraction()
    for module_name in PROTOBUF_MODULES:
        extraction.add_file(importlib.import_module(module_name).DESCRIPTOR)
    for module_name, service_name in TRANSPORTS.items():
        extraction.add_service(module_name, service_name)
    pool = descriptor_pool.DescriptorPool()
    for file in extraction.files.values():
        pool.Add(file)  # Fails the build if the set would not load.
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_bytes(FileDescriptorSet(file=extraction.files.values()).SerializeToString())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
