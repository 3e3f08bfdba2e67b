import importlib
import pkgutil

import pytest

import placemat

HAS_COLLECTOR_HEADER = 1 << 14


@pytest.fixture(scope="module")
def classes():
    """Each with the module that defines it."""
    names = [each.name for each in pkgutil.walk_packages(placemat.__path__, "placemat.") if "__" not in each.name]
    return {
        member: module
        for module in map(importlib.import_module, names)
        for member in vars(module).values()
        if isinstance(member, type) and member.__module__ == module.__name__
    }


def test_no_class_shares_one_slot_between_its_dictionary_and_its_weak_references(classes):
    """mypyc lays out some subclasses of uncompiled classes so, and collecting an instance then crashes the process."""
    assert [each for each in classes if 0 < each.__dictoffset__ == each.__weakrefoffset__] == []


def test_every_compiled_class_has_the_collectors_header(classes):
    """mypyc frees an `acyclic` object as if it had one, which corrupts its neighbour if it lies 50 objects deep."""
    compiled = [each for each, module in classes.items() if not module.__file__.endswith(".py")]
    assert [each for each in compiled if not each.__flags__ & HAS_COLLECTOR_HEADER] == []
