"""What users' handlers and pipelines are written to. They import it from `npuserve_runtime`."""
