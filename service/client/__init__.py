"""`Client`, the Python client of the HTTP service."""
