"""The names of collections and of their objects."""


def to_singular(collection: str) -> str:
    return collection.removesuffix("s") or collection
