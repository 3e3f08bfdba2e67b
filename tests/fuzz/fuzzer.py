"""A fuzzer is a target, which is a function of bytes, with inputs to start from and ways to change them.

An input's first line names a part of the fuzzer, such as a dialect or a method. The rest is what that part parses.
"""

from collections.abc import Callable
from importlib import import_module
from random import Random

from msgspec import Struct

NAMES = ("sql", "framing", "wire", "keys")

_BYTES = b"\x00\x01\x02\x7f\x80\xfe\xff"


class Part(Struct, frozen=True):
    check: Callable[[bytes], object]
    seeds: list[bytes]
    mutate: Callable[[bytes, Random], bytes]
    """Makes a change that keeps most of the structure."""
    twin: str = ""
    """Another part that takes the same inputs."""


class Fuzzer:
    def __init__(self, name):
        self._parts = {label.encode(): part for label, part in import_module(f"tests.fuzz.{name}").parts().items()}
        self.seeds = [label + b"\n" + seed for label, part in self._parts.items() for seed in part.seeds]

    def target(self, data):
        label, _, body = data.partition(b"\n")
        if label in self._parts:
            self._parts[label].check(body)

    def mutate(self, data, random, mutate_blindly=None):
        if data.partition(b"\n")[0] not in self._parts:
            data = random.choice(self.seeds)
        label, _, body = data.partition(b"\n")
        part = self._parts[label]
        for _ in range(random.choice([1, 1, 1, 2, 3])):
            body = (part.mutate if random.random() < 0.9 else mutate_blindly or mutate_bytes)(body, random)
        return (part.twin.encode() if part.twin and random.random() < 0.1 else label) + b"\n" + body


def mutate_bytes(data, random, alphabet=_BYTES):
    start = random.randint(0, len(data))
    end = start + random.choice([0, 1, 1, 1, 2, 4, 8, len(data)])
    other = random.randint(0, len(data))
    replacements = [
        b"",
        random.randbytes(1),
        bytes([random.choice(alphabet)]),
        bytes([random.choice(alphabet)]) * random.choice([1, 2, 4, 8, 9, 40]),
        bytes((byte + random.choice([-1, 1])) % 256 for byte in data[start : start + 1]),
        data[other : other + random.randint(1, 12)],
        data[start:end][:20] * random.choice([2, 3, 200]),
    ]
    return data[:start] + random.choice(replacements) + data[end:]


def mutate_list(items, random, mutate_item, new_item):
    """Mostly change one item. Otherwise add, drop, repeat or move one."""
    items, at = list(items), random.randrange(len(items) or 1)
    match random.randrange(10) if items else 0:
        case 0 | 1:
            items.insert(random.randint(0, len(items)), new_item())
        case 2:
            del items[at]
        case 3:
            items.insert(random.randint(0, len(items)), random.choice([items[at], mutate_item(items[at])]))
        case 4:
            items.insert(random.randrange(len(items)), items.pop(at))
        case _:
            items[at] = mutate_item(items[at])
    return items
