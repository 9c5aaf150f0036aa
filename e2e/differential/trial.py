"""One cluster with claims, shown both to kube-scheduler and to Berth's engine.

kube-scheduler watches each kind separately, so it could see a pod before the pod's claims. All
pods are therefore created gated, and it starts only when the controllers have done their part.
"""

import re
from contextlib import contextmanager

from e2e.auditor.reading import condition
from e2e.harness.api import Api, collection, eventually
from e2e.harness.peer import start_kube_scheduler
from tests import builders as make
from tests import supplies
from tests.scene import Scene

_SCORED = re.compile(r'"Plugin scored node for pod".* pod="(.+?)" plugin=".+?" node="(.+?)"')
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_MERGE = "application/merge-patch+json"
_CHANGING = {
    "PersistentVolume": "v1",
    "PersistentVolumeClaim": "v1",
    "ResourceClaim": "resource.k8s.io/v1",
}


class Trial:
    def __init__(self, plane, namespace):
        self._plane, self._api, self._namespace = plane, Api.of(plane), namespace
        self._created, self._provisioned = [], set()
        self.scene = Scene()

    @contextmanager
    def running(self, manifests, pods):
        """Gives the pods as they are stored."""
        api, namespace = self._api, self._namespace
        api.create(make.namespace(namespace, {"resource.kubernetes.io/admin-access": "true"}))
        eventually(lambda: api.items(f"/api/v1/namespaces/{namespace}/serviceaccounts"))
        try:
            self._populate(manifests)
            for pod in pods:
                pod["spec"]["schedulingGates"] = [{"name": "example.com/turn"}]
                self._create(pod)
            stored = [eventually(lambda pod=pod: self._with_claims(pod)) for pod in pods]
            self._peer = start_kube_scheduler(self._plane, "--vmodule=schedule_one=10")
            try:
                yield stored
            finally:
                self._plane.processes.stop(self._peer)
                self._peer.log.unlink()
        finally:
            for path in dict.fromkeys(collection(each, namespace) for each in self._created[::-1]):
                api.call("DELETE", path, {"gracePeriodSeconds": 0})

    def catch_up(self):
        """Show the engine the volumes and claims as they now are."""
        for kind in _CHANGING:
            for each in self._list(kind):
                known = self.scene.objects.get((kind, each["metadata"]["name"]))
                if known != each:
                    self.scene.add(each)

    def ask_kube_scheduler(self, pod):
        """The pod when it has been bound or refused, and the nodes that were feasible."""

        def answered():
            self._peer.check()
            if "volumes" in pod["spec"]:
                self._provision()
            stored = self._api.call("GET", self._path(pod))
            return condition(stored, "PodScheduled").get("reason") != "SchedulingGated" and stored

        self._api.call("PATCH", self._path(pod), {"spec": {"schedulingGates": None}}, _MERGE)
        answer = eventually(answered, interval=0.02)
        if "nodeName" not in answer["spec"]:
            self._api.call("DELETE", self._path(pod))
            return answer, set()
        name = f"{self._namespace}/{pod['metadata']['name']}"
        scored = {node for of, node in _SCORED.findall(self._peer.log.read_text()) if of == name}
        return answer, scored or {answer["spec"]["nodeName"]}  # A lone node is not scored.

    def stored(self, kind, name):
        manifest = {"apiVersion": _CHANGING[kind], "kind": kind, "metadata": {"name": name}}
        return self._api.call("GET", self._path(manifest))

    def _populate(self, manifests):
        later = ("PersistentVolumeClaim", "Pod")
        for each in manifests:
            if each["kind"] not in later:
                self.scene.add(self._create(each))
        # A claim whose volume the controller has not seen would wait for its next resync.
        eventually(lambda: all(map(_has_left_pending, self._list("PersistentVolume"))))
        for each in manifests:
            if each["kind"] in later:
                self.scene.add(self._create(each))
        eventually(
            lambda: all(
                _has_left_pending(each)
                for each in self._list("PersistentVolumeClaim")
                if "volumeName" in each["spec"]
            )
        )

    def _with_claims(self, pod):
        stored = self._api.call("GET", self._path(pod))
        spec, name = stored["spec"], pod["metadata"]["name"]
        templated = [c for c in spec.get("resourceClaims", ()) if "resourceClaimTemplateName" in c]
        assert len(stored["status"].get("resourceClaimStatuses", ())) == len(templated)
        if owed := {f"{name}-{v['name']}" for v in spec.get("volumes", ()) if "ephemeral" in v}:
            assert owed <= {c["metadata"]["name"] for c in self._list("PersistentVolumeClaim")}
        del spec["schedulingGates"]
        return stored

    def _provision(self):
        """Do as a CSI provisioner would."""
        for claim in self._list("PersistentVolumeClaim"):
            meta, spec = claim["metadata"], claim["spec"]
            node = meta.get("annotations", {}).get(_SELECTED_NODE)
            if node and meta["uid"] not in self._provisioned:
                self._provisioned.add(meta["uid"])
                kind, name = spec["storageClassName"], f"{self._namespace}-made-{meta['uid']}"
                driver = self.scene.objects["StorageClass", kind]["provisioner"]
                volume = supplies.volume(
                    name,
                    spec["resources"]["requests"]["storage"],
                    on=node,
                    kind=kind,
                    modes=spec["accessModes"],
                    csi={"driver": driver, "volumeHandle": name},
                    claimRef={key: meta[key] for key in ("namespace", "name", "uid")},
                )
                self._create(volume)

    def _create(self, manifest):
        self._created.append(manifest)
        return self._api.create(manifest, self._namespace)

    def _list(self, kind):
        identity = {"apiVersion": _CHANGING[kind], "kind": kind}
        listed = self._api.items(collection(identity | {"metadata": {}}, self._namespace))
        return [each | identity for each in listed if self._is_ours(each["metadata"])]

    def _is_ours(self, metadata):
        return "namespace" in metadata or metadata["name"].startswith(f"{self._namespace}-")

    def _path(self, manifest):
        return f"{collection(manifest, self._namespace)}/{manifest['metadata']['name']}"


def _has_left_pending(manifest):
    return manifest["status"]["phase"] != "Pending"
