"""Every reason that a condition, a container or a command can give.

People's alerts and stored statuses hold these words, so none is ever respelled.
"""

from __future__ import annotations

from enum import Enum


class AnyReason(str, Enum):
    """`enum.StrEnum`, which a worker's Python 3.8 lacks."""

    __str__ = str.__str__


class Reason(AnyReason):
    """Shown in a model's status or Events. docs/troubleshooting.md explains each one."""

    # No room
    INSUFFICIENT_CAPACITY = "InsufficientCapacity"
    NO_SPARE_CARD = "NoSpareCard"
    NO_MATCHING_NODE = "NoMatchingNode"
    UNSCHEDULABLE = "Unschedulable"
    QUOTA_EXCEEDED = "QuotaExceeded"
    CARD_FAILED = "CardFailed"
    NODE_LOST = "NodeLost"

    # The spec
    UNKNOWN_ACCELERATOR_CLASS = "UnknownAcceleratorClass"
    INVALID_ACCELERATOR = "InvalidAccelerator"
    UNSUPPORTED_FIELD = "UnsupportedField"
    NO_IMAGE = "NoImage"
    INVALID_SPEC = "InvalidSpec"
    NAME_CONFLICT = "NameConflict"
    CHILD_REFUSED = "ChildRefused"
    UNREADABLE_REVISION = "UnreadableRevision"

    # The artifact
    ARTIFACT_NOT_FOUND = "ArtifactNotFound"
    SECRET_NOT_FOUND = "SecretNotFound"
    ACCESS_DENIED = "AccessDenied"
    SOURCE_UNREACHABLE = "SourceUnreachable"
    SOURCE_REFUSED = "SourceRefused"
    UNTRUSTED_CERTIFICATE = "UntrustedCertificate"
    DIGEST_MISMATCH = "DigestMismatch"
    ARTIFACT_INCOMPLETE = "ArtifactIncomplete"
    SOURCE_CHANGED = "SourceChanged"
    INVALID_URI = "InvalidUri"
    INVALID_DIGEST = "InvalidDigest"
    INVALID_ARTIFACT = "InvalidArtifact"
    UNSAFE_ARTIFACT = "UnsafeArtifact"
    ARTIFACT_TOO_LARGE = "ArtifactTooLarge"
    DISK_FULL = "DiskFull"
    NODE_CACHE_FULL = "NodeCacheFull"
    NODE_CACHE_UNAVAILABLE = "NodeCacheUnavailable"
    TRANSFER_FAILED = "TransferFailed"
    INVALID_REQUEST = "InvalidRequest"

    # The pod does not start
    IMAGE_PULL_FAILED = "ImagePullFailed"
    PODS_REFUSED = "PodsRefused"
    POD_STUCK = "PodStuck"
    POD_FAILED = "PodFailed"
    CONTAINER_CONFIG_ERROR = "ContainerConfigError"

    # The server stops
    MODEL_LOAD_FAILED = "ModelLoadFailed"
    INVALID_CONFIG = "InvalidConfig"
    UNSUPPORTED_CONFIG = "UnsupportedConfig"
    HANDLER_FAILED = "HandlerFailed"
    APPLICATION_FAILED = "ApplicationFailed"
    RAY_RESOURCE_UNAVAILABLE = "RayResourceUnavailable"
    SDK_MISSING = "SdkMissing"
    DEVICE_MISSING = "DeviceMissing"
    DEVICE_HUNG = "DeviceHung"
    WORKER_FAILED = "WorkerFailed"
    INVALID_API_KEY = "InvalidApiKey"
    INVALID_SETTING = "InvalidSetting"
    LISTEN_FAILED = "ListenFailed"
    OUT_OF_MEMORY = "OutOfMemory"
    CRASHED = "Crashed"

    # The update was rolled back
    CHECKS_FAILED = "ChecksFailed"
    CANARY_FAILED = "CanaryFailed"
    DEADLINE_EXCEEDED = "DeadlineExceeded"

    # Nothing is wrong
    SERVING = "Serving"
    SERVING_ON_FALLBACK = "ServingOnFallback"
    SCALED_TO_ZERO = "ScaledToZero"
    ASLEEP = "Asleep"
    WAKING = "Waking"
    SCALING_UP = "ScalingUp"
    RESOLVING_ARTIFACT = "ResolvingArtifact"
    STARTING = "Starting"
    ROLLING_OUT = "RollingOut"
    CANARY = "Canary"
    WAITING_FOR_CARDS = "WaitingForCards"
    NOT_OBSERVED = "NotObserved"

    # Other conditions
    NO_READY_REPLICA = "NoReadyReplica"
    NEWER_RUNTIME = "NewerRuntime"
    EMULATOR_ALLOWED = "EmulatorAllowed"
    NO_ACTIVATOR = "NoActivator"
    ACTIVATOR_UNREADABLE = "ActivatorUnreadable"
    ACTIVATOR_NOT_LISTENING = "ActivatorNotListening"
    NETWORK_POLICY = "NetworkPolicy"
    METRICS_MISSING = "MetricsMissing"
    GATEWAY_API_MISSING = "GatewayApiMissing"
    AWAITING_GATEWAY = "AwaitingGateway"
    ROUTE_REFUSED = "RouteRefused"
    AWAITING_ADDRESS = "AwaitingAddress"
    ROUTE_ACCEPTED = "RouteAccepted"
    NODE_PORT = "NodePort"

    # The operator
    CRDS_MISSING = "CrdsMissing"
    INVALID_SETTINGS = "InvalidSettings"
    NO_CLUSTER = "NoCluster"
    PORT_IN_USE = "PortInUse"
    LEASE_LOST = "LeaseLost"

    @classmethod
    def _missing_(cls, value: object) -> Reason:
        """An upgrade mixes releases, and a reason that a newer one gives is passed on as it is."""
        unknown = str.__new__(cls, value)
        unknown._name_ = unknown._value_ = str(value)
        return unknown


class CommandReason(AnyReason):
    """Ends a command in a user's shell, and never becomes a condition."""

    ANSWERS_DIFFER = "AnswersDiffer"
    BUNDLE_FAILED = "BundleFailed"
    INVALID_INPUT = "InvalidInput"
    INVALID_MANIFEST = "InvalidManifest"
    NO_LOGS = "NoLogs"
    NOT_FOUND = "NotFound"
    NOT_INSTALLED = "NotInstalled"
    NOT_SERVING = "NotServing"
    PUSH_REFUSED = "PushRefused"
    REFUSED = "Refused"
    REQUEST_FAILED = "RequestFailed"
    TARGET_BUSY = "TargetBusy"
    TARGET_MISSED = "TargetMissed"
    TARGET_NOT_EMPTY = "TargetNotEmpty"
    UNREACHABLE = "Unreachable"
