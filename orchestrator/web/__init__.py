"""The web pages and the REST API. Start at `app.py`."""
