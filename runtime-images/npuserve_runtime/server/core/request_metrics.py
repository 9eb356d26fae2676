"""Counts of one model's inference requests, as plain numbers: a lock for each would cost more."""

import time
from bisect import bisect_left

OUTCOMES = ("success", "client_error", "server_error")
DURATION_BOUNDS = (
    0.0005, 0.001, 0.0025, 0.005, 0.0075, 0.01, 0.015, 0.025, 0.05, 0.075,
    0.1, 0.15, 0.25, 0.5, 0.75, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0,
)  # fmt: skip


class RequestMetrics:
    def __init__(self) -> None:
        self.in_flight = 0
        self.outcomes = dict.fromkeys(OUTCOMES, 0)
        self.seconds = 0.0
        # One for each of DURATION_BOUNDS, and one for what is beyond them.
        self.duration_counts = [0] * (len(DURATION_BOUNDS) + 1)

    def begin(self) -> float:
        self.in_flight += 1
        return time.monotonic()

    def end(self, began: float, http_status: int) -> None:
        seconds = time.monotonic() - began
        self.in_flight -= 1
        self.seconds += seconds
        self.duration_counts[bisect_left(DURATION_BOUNDS, seconds)] += 1
        if http_status < 400:
            self.outcomes["success"] += 1
        # 501 answers an encoding that the caller chose, and must not count against a canary.
        elif http_status < 500 or http_status == 501:
            self.outcomes["client_error"] += 1
        else:
            self.outcomes["server_error"] += 1
