"""Scripts that run in a guest, on its own Windows Python. The host only copies them."""
