"""`AcceleratorClass`: all that is known of one kind of hardware."""

from typing import Annotated, Literal

from pydantic import Field

from npuserve.api.base import (
    DNS_SUBDOMAIN,
    LABEL_NAME,
    ApiModel,
    Flag,
    Image,
    LabelKey,
    Labels,
    ObjectName,
    PositiveCount,
    Quantity,
    Rule,
    ShortText,
    Text,
    TextMap,
)
from npuserve.api.metadata import Metadata
from npuserve.api.pod import Tolerations, UnixIds

ResourceName = Annotated[str, Field(max_length=317, pattern=f"^{DNS_SUBDOMAIN}/{LABEL_NAME}$")]


class EngineSettings(ApiModel):
    """What a language model's engine needs on this hardware."""

    args: Annotated[list[Text], Field(max_length=32)] = []
    """Added to its command line, before runtime.args."""
    env: TextMap = {}
    """Its variables, which pod.env overrides."""
    cache_env: TextMap = {}
    """With runtime.compileCache: its further variables, in which {cache} stands for the folder."""
    shared_memory: Quantity | None = None
    """The size of /dev/shm."""
    tensor_parallel: Flag | None = None
    """False if vLLM must not get accelerator.count as --tensor-parallel-size."""


class AcceleratorClassSpec(ApiModel):
    """How pods get this hardware. With neither resourceName nor deviceClassName, they get none."""

    description: Text | None = None
    """What the hardware is."""
    resource_name: ResourceName | None = None
    """The extended resource that its device plugin advertises."""
    device_class_name: ObjectName | None = None
    """The DRA DeviceClass to claim devices from, instead of an extended resource."""
    allowed_counts: Annotated[list[PositiveCount], Field(max_length=32)] = []
    """The numbers of devices that a replica may ask for. Default: any."""
    sharing: Literal["OneModel", "OneProcess", "ManyProcesses"] | None = None
    """What a card allows: one model, several in a process, or several processes. A ModelPool needs
    one of the last two. Default: not known, unless the class has no cards."""
    product_label: LabelKey | None = None
    """The node label that accelerator.product is matched against."""
    driver_version_labels: Annotated[list[LabelKey], Field(max_length=4)] = []
    """The node labels that hold the driver version's numbers, major first."""
    node_selector: Labels = {}
    """Labels that a node must have."""
    tolerations: Tolerations = []
    """The taints of nodes with this hardware."""
    runtime_class_name: ObjectName | None = None
    """The RuntimeClass that its pods need."""
    scheduler_name: ObjectName | None = None
    """The scheduler that its pods need."""
    supplemental_groups: UnixIds = []
    """The groups that own its device nodes."""
    shared_memory: Quantity | None = None
    """The size of /dev/shm."""
    ray_resource: ShortText | None = None
    """The name under which Ray knows the cards."""
    backend: ShortText | None = None
    """The built-in runtime's default backend."""
    parameters: TextMap = {}
    """Default parameters of that backend."""
    sdk: ShortText | None = None
    """The vendor SDK that an image needs, as VENDOR of `make image`. Ours lack it."""
    images: Annotated[dict[str, Image], Field(max_length=8)] = {}
    """The image for each runtime, by the runtime's name."""
    engines: Annotated[dict[str, EngineSettings], Field(max_length=8)] = {}
    """What a language model needs on this hardware, by the runtime's name."""

    rules = (Rule.not_both("resourceName", "deviceClassName"),)

    @property
    def pool(self) -> str | None:
        """What its pods compete for. None for hardware without cards."""
        return self.resource_name or self.device_class_name

    @property
    def allows_workers(self) -> bool:
        return self.sharing == "ManyProcesses" or not (self.sharing or self.pool)


class AcceleratorClass(ApiModel):
    """One kind of hardware. It overrides the shipped class of the same name."""

    api_version: Literal["npuserve.io/v1alpha1"]
    kind: Literal["AcceleratorClass"]
    metadata: Metadata
    spec: AcceleratorClassSpec
    """How pods get this hardware."""
