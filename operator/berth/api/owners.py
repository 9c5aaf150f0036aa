"""The entries of a Reservation's `owners`."""

from typing import Annotated

from pydantic import ConfigDict, Field

from berth.api.schema import LabelSelector, Model, rules

Name = Annotated[str, Field(max_length=253)]


class PodReference(Model):
    """A pod. A field that is absent or empty matches any."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "!has(self.kind) || self.kind in ['', 'Pod']",
                "object names a pod; for the pods of a workload, use controller",
            )
        )
    )

    name: Name = ""
    """The pod's name."""
    namespace: Name = ""
    """The pod's namespace. The default is the Reservation's."""
    uid: Name = ""
    """The pod's UID."""
    kind: Name = ""
    """Pod, if given."""
    api_version: Name = ""
    """Accepted, and not compared."""
    resource_version: Name = ""
    """Accepted, and not compared."""
    field_path: Name = ""
    """Accepted, and not compared."""


class ControllerReference(Model):
    """An owner of the pod, or of the ReplicaSet, StatefulSet or Job that controls it. A field
    that is absent or empty matches any."""

    kind: Name
    """As in Deployment, StatefulSet, Job, CronJob or JobSet."""
    name: Name
    """The controller's name."""
    namespace: Name = ""
    """Its namespace. The default is the Reservation's."""
    api_version: Name = ""
    """As in apps/v1."""
    uid: Name = ""
    """Its UID."""
    controller: bool | None = None
    """If given, the owner reference's controller flag must equal it."""
    block_owner_deletion: bool | None = None
    """Accepted, and not compared."""


class Owner(Model):
    """Pods that may use the Reservation. Every part that is given must match."""

    model_config = ConfigDict(
        json_schema_extra=rules(
            (
                "has(self.labelSelector) || has(self.object) || has(self.controller)"
                " || has(self.namespaceSelector)",
                "an owner needs a labelSelector, object, controller or namespaceSelector",
            )
        )
    )

    label_selector: LabelSelector | None = None
    """The labels that such a pod has."""
    object: PodReference | None = None
    """The pod itself."""
    controller: ControllerReference | None = None
    """The workload that it belongs to."""
    namespace_selector: LabelSelector | None = None
    """The namespaces that it may be in. The default is the Reservation's own. A pod of another
    namespace uses the Reservation only if it asks for it in an annotation."""
