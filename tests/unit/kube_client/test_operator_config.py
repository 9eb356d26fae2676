import pytest

from npuserve.kube_client.client import load_configuration
from npuserve_runtime.contract.failure import Failure
from tests.support.api_server import write_kubeconfig


async def test_a_kubeconfig_comes_before_the_pods_service_account(tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.2")
    monkeypatch.setenv("KUBECONFIG", str(write_kubeconfig(tmp_path / "c", "http://127.0.0.1", "t")))
    configuration = await load_configuration()
    token = (await configuration.auth_settings())["BearerToken"]["value"]
    assert (configuration.host, token) == ("http://127.0.0.1", "Bearer t")


@pytest.mark.parametrize(
    ("text", "cause"), [(None, "does not exist"), ("[", "cannot use"), ("7", "not a kubeconfig")]
)
async def test_an_unusable_kubeconfig_is_named(tmp_path, monkeypatch, text, cause):
    if text:
        (tmp_path / "c").write_text(text)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "c"))
    with pytest.raises(Failure, match=f"^no cluster is configured; set KUBECONFIG .*{cause}"):
        await load_configuration()
