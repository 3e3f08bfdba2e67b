"""The web console: pages drawn on the server from what `placemat.client` and the control service tell it.

`site.py` lists the pages. Every one works without JavaScript, which adds only shortcuts, the theme and live updates.
"""
