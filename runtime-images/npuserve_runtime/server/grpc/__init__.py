"""The gRPC service, on public ASGI alone."""
