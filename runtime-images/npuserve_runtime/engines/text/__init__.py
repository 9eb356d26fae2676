"""Serves a text encoder at /v1/embeddings or /v1/rerank, with no code of the user's."""
