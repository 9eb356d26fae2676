import os

from npuserve_runtime.frameworks.ray_serve.cluster import configure_ray


def test_ray_is_tuned_and_silent_and_other_settings_stay_the_users(monkeypatch, tmp_path):
    given = {"HOME": str(tmp_path), "RAY_USAGE_STATS_ENABLED": "1", "RAY_SERVE_LOG_TO_STDERR": "0"}
    monkeypatch.setattr(os, "environ", given)

    configure_ray()

    assert given["RAY_SERVE_THROUGHPUT_OPTIMIZED"] == given["RAY_SERVE_ENABLE_HA_PROXY"] == "1"
    assert given["RAY_USAGE_STATS_ENABLED"] == given["RAY_SERVE_LOG_TO_STDERR"] == "0"
    # Ray asks cloud metadata addresses unless this file exists.
    assert (tmp_path / "ray_bootstrap_config.yaml").exists()
