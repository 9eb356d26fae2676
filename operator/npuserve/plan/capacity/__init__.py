"""Where a workload fits, and which cards are kept for it."""
