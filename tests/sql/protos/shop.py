"""The descriptors of a small shop, and a catalog that has them."""

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet

from placemat.sql.catalog import Column
from placemat.sql.protos.bundle import Bundle
from placemat.sql.types import INT64, array_of, enum_named, proto_named
from tests.sql.engine.memory import MemoryCatalog, MemoryTable

# The file that imports the other comes first.
_FILES = """
file {
  name: "tag.proto" package: "shop" syntax: "proto3" dependency: "item.proto"
  enum_type { name: "Mood" value { name: "CALM" number: 0 } value { name: "KEEN" number: 1 } }
  message_type {
    name: "Tag"
    field { name: "word" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
    field { name: "mood" number: 2 label: LABEL_OPTIONAL type: TYPE_ENUM type_name: ".shop.Mood" }
    field { name: "counts" number: 3 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Tag.CountsEntry" }
    nested_type {
      name: "CountsEntry" options { map_entry: true }
      field { name: "key" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING }
      field { name: "value" number: 2 label: LABEL_OPTIONAL type: TYPE_INT64 }
    }
  }
}
file {
  name: "item.proto" package: "shop"
  enum_type { name: "Size" value { name: "SMALL" number: 1 } value { name: "LARGE" number: 7 } }
  message_type {
    name: "Box"
    field { name: "width" number: 1 label: LABEL_OPTIONAL type: TYPE_INT32 default_value: "10" }
    field { name: "weight" number: 2 label: LABEL_OPTIONAL type: TYPE_FLOAT }
    field { name: "serial" number: 3 label: LABEL_OPTIONAL type: TYPE_UINT64 }
  }
  message_type {
    name: "Item"
    field { name: "name" number: 1 label: LABEL_REQUIRED type: TYPE_STRING }
    field { name: "size" number: 2 label: LABEL_OPTIONAL type: TYPE_ENUM type_name: ".shop.Size" }
    field { name: "box" number: 3 label: LABEL_OPTIONAL type: TYPE_MESSAGE type_name: ".shop.Box" }
    field { name: "unit_prices" number: 4 label: LABEL_REPEATED type: TYPE_INT64 }
    field { name: "spares" number: 5 label: LABEL_REPEATED type: TYPE_MESSAGE type_name: ".shop.Box" }
  }
}
"""
DESCRIPTORS = text_format.Parse(_FILES, FileDescriptorSet()).SerializeToString()
NAMES = ("shop.Item", "shop.Box", "shop.Size", "shop.Tag", "shop.Mood")


def shop():
    columns = [
        Column("id", INT64, nullable=False),
        Column("item", proto_named("shop.Item")),
        Column("size", enum_named("shop.Size")),
        Column("boxes", array_of(proto_named("shop.Box"))),
    ]
    rows = [
        (1, b"\n\x03pan\x10\x07\x1a\x02\x08\x03 \x05 \x06*\x02\x08\x01*\x00", 7, [b"\x08\x04"]),
        (2, b"\n\x03cup", 1, []),
        (3, None, None, None),
    ]
    catalog = MemoryCatalog(MemoryTable("stock", columns, {"pk": "id", "by_size": "size id"}, rows))
    catalog.proto_bundle = Bundle(DESCRIPTORS, NAMES)
    return catalog
