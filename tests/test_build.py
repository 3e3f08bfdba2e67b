import importlib
import pkgutil

import placemat


def test_no_class_shares_one_slot_between_its_dictionary_and_its_weak_references():
    """mypyc lays out some subclasses of uncompiled classes so, and collecting an instance then crashes the process."""
    names = [each.name for each in pkgutil.walk_packages(placemat.__path__, "placemat.") if "__" not in each.name]
    members = [member for name in names for member in vars(importlib.import_module(name)).values()]
    assert [
        each for each in members if isinstance(each, type) and 0 < each.__dictoffset__ == each.__weakrefoffset__
    ] == []
