"""What it costs to load a member again, and what that leaves behind."""

import time
from pathlib import Path

from benchmarks.usage import rss_mib
from tests.support.pool import running_pool

LATENCY = 0.2


def test_a_reload_takes_the_card_only_for_the_request_that_asked():
    with running_pool(capacity={"models": 1}) as pool:
        pool.add("slow", runtime={"parameters": {"latency": f"{LATENCY}s"}})
        pool.add("other")
        times = []
        for _ in range(3):
            pool.answer("other")
            began = time.monotonic()
            assert pool.answer("slow") == 3
            times.append(time.monotonic() - began)

        assert pool.metric("npuserve_pool_member_loads_total", member="slow") == 4
        # To test its rows again would take ten batches.
        assert min(times) < 5 * LATENCY


def test_reloads_leave_no_thread_file_or_memory_behind():
    with running_pool(capacity={"models": 1}) as pool:
        pid = pool.process.pid

        def usage_after(rounds):
            for name in "ab" * rounds:
                assert pool.answer(name) == 3
            threads, files = (list(Path(f"/proc/{pid}", it).iterdir()) for it in ("task", "fd"))
            return len(threads), len(files), rss_mib(pid)

        pool.add("a")
        pool.add("b")
        before, after = usage_after(25), usage_after(150)

        assert pool.metric("npuserve_pool_unloads_total") > 350
        threads, files, mib = (end - start for start, end in zip(before, after, strict=True))
        assert max(threads, files, mib) < 5, (before, after)
