"""The HTTP routes, on public ASGI alone."""
