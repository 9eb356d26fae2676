from npuserve.controller.policies import Policies
from npuserve.kube_objects.kinds import NETWORK_POLICY

MODEL = ("team", "m")


def policy(namespace, name, version):
    metadata = {"namespace": namespace, "name": name, "uid": name, "resourceVersion": str(version)}
    return {"metadata": metadata, "spec": {"podSelector": {"matchLabels": {"app": name}}}}


class Api:
    async def pages(self, path, **selectors):
        yield {"metadata": {"resourceVersion": "5"}, "items": [policy("team", "old", 1)]}


async def test_policies_are_kept_only_where_a_model_has_asked_for_them():
    told = []
    policies = Policies(Api(), [], told.append)
    assert await policies.specs(MODEL) == {"old": {"podSelector": {"matchLabels": {"app": "old"}}}}
    told.clear()

    policies.put(NETWORK_POLICY, policy("elsewhere", "foreign", 6))
    assert (told, policies.uids(NETWORK_POLICY, "elsewhere")) == ([], {})
    policies.put(NETWORK_POLICY, policy("team", "new", 7))
    assert (told, set(await policies.specs(MODEL))) == ([MODEL], {"old", "new"})

    policies.forget(MODEL)
    assert policies.uids(NETWORK_POLICY, "team") == {}
    assert set(await policies.specs(MODEL)) == {"old"}
