"""Placemat's own thin client of both APIs, which the shell, the console, and import and export share.

with GrpcChannel("127.0.0.1:9010") as channel, open_session(channel, resolve(channel, "shop")) as session:
    result = session.execute("SELECT 1")
    rows = list(result.rows)
"""
