"""The proto descriptors of a bundle, which a test may edit."""

from google.protobuf import text_format
from google.protobuf.descriptor_pb2 import FileDescriptorSet

FILES = """
    file { name: "clay.proto" package: "studio"
      enum_type { name: "Clay" value { name: "RED" number: 0 } value { name: "WHITE" number: 1 } } }
    file { name: "unused.proto" package: "studio" message_type { name: "Unused" } }
    file { name: "pot.proto" package: "studio" dependency: "clay.proto"
      message_type { name: "Pot"
        field { name: "height" number: 1 type: TYPE_INT64 label: LABEL_OPTIONAL }
        field { name: "clay" number: 2 type: TYPE_ENUM type_name: ".studio.Clay" label: LABEL_OPTIONAL }
        field { name: "mark" number: 3 type: TYPE_STRING label: LABEL_OPTIONAL } } }
"""


def descriptors(old="", new=""):
    return text_format.Parse(FILES.replace(old, new), FileDescriptorSet()).SerializeToString()
