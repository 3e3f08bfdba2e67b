"""Placemat beside its peers, in work per second of server CPU. Run it with `python -m bench`."""
