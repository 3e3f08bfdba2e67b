"""A tour of Placemat, written as any application would be: it reaches the server only through Google's clients.

Start at `tour.py`. `flights.py` is the Bigtable half, and `airports.py` the Spanner half.
"""
