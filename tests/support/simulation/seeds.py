"""Runs a share of the seeded histories."""


def run_seeds(run_history, seeds, count=lambda world: 0):
    """Adds up `count` of what each run returns. A failure names its seed."""
    total = 0
    for seed in seeds:
        try:
            total += count(run_history(seed))
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    return total
