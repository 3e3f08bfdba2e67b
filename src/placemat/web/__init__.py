"""The HTTP port: REST for both APIs, the console, metrics and health.

It reaches the products only by calling their routed methods, as any client would. Start at `port.py`, then `app.py`.
"""
