class StoreUnavailable(Exception):
    """The evidence store is full, or can't be reached."""


class NewerDatabase(Exception):
    """The database has a schema that this version doesn't know."""
