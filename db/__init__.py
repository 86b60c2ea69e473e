"""The database and the evidence store."""
