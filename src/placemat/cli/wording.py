from placemat.client.wording import printable

__all__ = ["printable"]
