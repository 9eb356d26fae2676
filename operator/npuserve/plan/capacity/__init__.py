"""Where a workload fits."""
