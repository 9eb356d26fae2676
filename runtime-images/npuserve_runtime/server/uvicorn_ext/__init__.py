"""All that relies on the internals of uvicorn and zttp, whose versions are therefore capped."""
