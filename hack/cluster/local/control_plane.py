"""The programs that run outside the nodes: etcd, Kubernetes' control plane, DNS and S3."""

import json

from hack.cluster.layout import LOGS, NAME, NAMESPACE, STATE, Access
from hack.cluster.local import credentials
from hack.cluster.local.addresses import BRIDGE, LOOPBACK_DNS, S3_PORT, SERVICE_RANGE, inside
from hack.cluster.local.daemons import Daemon, flags
from hack.tools import tool

_ETCD = "http://127.0.0.1:2379"
# Fewer collections, for some memory: the cluster shares a small machine with the tests.
_LAZY_COLLECTOR = {"GOGC": "300"}
_CONTROLLER_FLAGS = flags(
    kubeconfig=credentials.kubeconfig_of("system"),
    leader_elect="false",
    secure_port=0,
    kube_api_qps=500,
    kube_api_burst=1000,
)


def etcd() -> Daemon:
    options = flags(data_dir="/run/etcd", listen_client_urls=_ETCD, advertise_client_urls=_ETCD)
    return Daemon("etcd", [tool("etcd"), *options, "--heartbeat-interval=200"], _LAZY_COLLECTOR)


def api_server(port: int) -> Daemon:
    writes_of_the_release = {
        "level": "Metadata",
        "userGroups": [f"system:serviceaccounts:{NAMESPACE}"],
        "verbs": ["create", "update", "patch", "delete", "deletecollection"],
        "omitStages": ["RequestReceived"],
    }
    policy = STATE / "audit-policy.json"
    policy.write_text(
        json.dumps(
            {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [writes_of_the_release]}
        )
    )
    options = flags(
        etcd_servers=_ETCD,
        advertise_address=BRIDGE,
        secure_port=port,
        service_cluster_ip_range=SERVICE_RANGE,
        tls_cert_file=credentials.CERTIFICATE,
        tls_private_key_file=credentials.KEY,
        token_auth_file=credentials.TOKENS,
        authorization_mode="Node,RBAC",
        enable_admission_plugins="NodeRestriction,OwnerReferencesPermissionEnforcement",
        # The tests set scheduling gates with such a policy.
        feature_gates="MutatingAdmissionPolicy=true",
        runtime_config="admissionregistration.k8s.io/v1beta1=true",
        allow_privileged="true",
        service_account_issuer="https://kubernetes.default.svc.cluster.local",
        service_account_key_file=credentials.SERVICE_ACCOUNT_KEY,
        service_account_signing_key_file=credentials.SERVICE_ACCOUNT_KEY,
        kubelet_client_certificate=credentials.CERTIFICATE,
        kubelet_client_key=credentials.KEY,
        kubelet_preferred_address_types="InternalIP",
        default_not_ready_toleration_seconds=30,
        default_unreachable_toleration_seconds=30,
        audit_policy_file=policy,
        audit_log_path=LOGS / "audit.jsonl",
    )
    return Daemon("kube-apiserver", [tool("kube-apiserver"), *options], _LAZY_COLLECTOR)


def controller_manager() -> Daemon:
    options = flags(
        service_account_private_key_file=credentials.SERVICE_ACCOUNT_KEY,
        root_ca_file=credentials.AUTHORITY,
        node_monitor_grace_period="40s",
        flex_volume_plugin_dir="/run/volume-plugins",
    )
    name = "kube-controller-manager"
    return Daemon(name, [tool(name), *_CONTROLLER_FLAGS, *options], _LAZY_COLLECTOR)


def scheduler() -> Daemon:
    return Daemon("kube-scheduler", [tool("kube-scheduler"), *_CONTROLLER_FLAGS])


def dns() -> Daemon:
    corefile = STATE / "Corefile"
    # The rewrite stands in for a pod's search path, for commands under `.cluster/run`.
    corefile.write_text(
        rf""".:53 {{
    bind {BRIDGE} {LOOPBACK_DNS}
    rewrite stop {{
        name regex (.*)\.svc\.$ {{1}}.svc.cluster.local.
        answer name (.*)\.svc\.cluster\.local\.$ {{1}}.svc.
    }}
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {inside(credentials.kubeconfig_of("system"))} {NAME}
        pods insecure
    }}
}}
"""
    )
    return Daemon("coredns", [tool("coredns"), "-conf", corefile])


def s3(access: Access) -> Daemon:
    environment = {
        "MINIO_ROOT_USER": access.access_key,
        "MINIO_ROOT_PASSWORD": access.secret_key,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_SCANNER_SPEED": "slowest",
    }
    options = flags(address=f"{BRIDGE}:{S3_PORT}", certs_dir="/run/minio")
    return Daemon("minio", [tool("minio"), "server", *options, inside(STATE / "s3")], environment)
