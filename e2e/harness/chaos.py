"""Seeded mischief: a workload that keeps changing, and a pair of replicas that keeps suffering."""

import signal
from contextlib import ExitStack
from itertools import count

from e2e.harness.api import ApiError, collection, eventually
from tests import builders as make

_NODES, _MOST_ALIVE = 12, 40
_APPS = ("web", "db", "batch")
_WRITES = "^(POST|PUT|PATCH|DELETE) (?!.*/leases)"
_FAULTS = (
    {"pattern": "^WATCH /api/v1/pods", "silences": True},
    {"pattern": "^WATCH .*(pods|nodes|berth.dev)", "delays": True},
    {"pattern": "^WATCH .*(pods|nodes|berth.dev)", "expires": True},
    {"pattern": _WRITES, "status": 429, "retry_after": 1},
    {"pattern": _WRITES, "loses_reply": True},
    {"pattern": "/binding", "loses_reply": True},
    {"pattern": "", "status": 503},
)


class Workload:
    """It keeps a bounded number of things alive, so that Berth's memory should stay flat."""

    def __init__(self, cluster, dice):
        self._cluster, self._api, self._dice = cluster, cluster.api, dice
        self._numbers, self._alive, self._nodes = count(), [], []
        self._api.create(make.priority_class(cluster.namespace, 1000))
        for _ in range(_NODES):
            self._add_node()

    def step(self):
        dice = self._dice
        if len(self._alive) > dice.randrange(_MOST_ALIVE // 2, _MOST_ALIVE):
            self._delete(self._alive.pop(dice.randrange(len(self._alive))))
            return
        kinds = (self._pod, self._deployment) * 2
        kinds += (self._gang, self._reservation, self._movement)
        self._alive.append(manifests := dice.choice(kinds)(f"x{next(self._numbers)}"))
        for manifest in manifests:
            self._api.create(manifest, self._cluster.namespace)

    def replace_a_node(self):
        """Call while no Berth runs: nothing can keep a bind from racing with a node's deletion."""
        name = self._nodes.pop(self._dice.randrange(len(self._nodes)))
        self._api.call("DELETE", f"/api/v1/nodes/{name}")
        for namespace in (self._cluster.namespace, "berth-holds"):
            on_it = f"/api/v1/namespaces/{namespace}/pods?fieldSelector=spec.nodeName={name}"
            self._api.call("DELETE", on_it, {"gracePeriodSeconds": 0})
        self._add_node()

    def clear(self):
        while self._alive:
            self._delete(self._alive.pop())
        self._cluster.kubectl("delete", "priorityclass", self._cluster.namespace)

    def _delete(self, manifests):
        for manifest in reversed(manifests):
            path = f"{collection(manifest, self._cluster.namespace)}/{manifest['metadata']['name']}"
            try:
                self._api.call("DELETE", path, {"propagationPolicy": "Background"})
            except ApiError as error:
                if error.status != 404:  # It may have been preempted.
                    raise

    def _add_node(self):
        self._nodes.append(name := f"n{next(self._numbers)}")
        self._api.create(make.node(name, 8, zone=self._dice.choice("abc")))

    def _size(self):
        return self._dice.choice((1, 1, 2, 4))

    def _labels(self):
        return {"app": self._dice.choice(_APPS)}

    def _pod(self, name):
        rank = {"priorityClassName": self._cluster.namespace} if self._dice.random() < 0.3 else {}
        return [make.pod(name, self._size(), labels=self._labels(), **rank)]

    def _deployment(self, name):
        return [make.deployment(name, self._dice.randint(1, 3), self._size())]

    def _gang(self, name):
        members = self._dice.randint(2, 4)
        job = make.job(name, members, self._size(), labels=make.member_of(name))
        job["spec"]["backoffLimit"] = 1000
        return [make.pod_group(name, members), job]

    def _reservation(self, name):
        terms = {"replicas": self._dice.randint(1, 3), "allocateOnce": self._dice.random() < 0.5}
        return [make.reservation(name, self._size(), **self._labels(), **terms)]

    def _movement(self, name):
        # One draw whatever is running, so that timing does not change the rest of the run.
        pick, cluster = self._dice.random(), self._cluster
        replicas = sorted(
            pod_name
            for pod_name, pod in cluster.pods().items()
            if "pod-template-hash" in pod["metadata"].get("labels", {})
            and "nodeName" in pod["spec"]
        ) or ["nobody"]
        moved = replicas[int(pick * len(replicas))]
        return [make.movement(name, moved, namespace=cluster.namespace, ttl="20s")]


class Pair:
    """A leader and its standby."""

    def __init__(self, cluster, dice, *flags):
        self._cluster, self._dice, self._flags = cluster, dice, flags
        self._faults = ExitStack()
        self.refill()

    def leader(self):
        return next(filter(lambda each: each.leads(), self._cluster.replicas), None)

    def refill(self):
        """As a kubelet would. A replica may end only because it has lost the Lease."""
        cluster = self._cluster
        for replica in cluster.replicas.copy():
            if replica.child.process.poll() is not None:
                assert cluster.stop_replica(replica) == 1
                assert "berth: lost the Lease" in cluster.berth_log()
        while len(cluster.replicas) < 2:
            replica = cluster.start_replica(*self._flags)
            eventually(replica.is_alive)

    def change_faults(self):
        self.heal()
        for replica in self._cluster.replicas:
            if self._dice.random() < 0.5:
                how = self._dice.choice(_FAULTS)
                self._faults.enter_context(replica.proxy.fault(**how))
                if how.get("expires") or not how["pattern"]:
                    replica.proxy.cut_watches(how["pattern"])

    def heal(self):
        self._faults.close()

    def kill(self, leader, meanwhile):
        """`meanwhile` runs while nobody can lead."""
        (standby,) = (each for each in self._cluster.replicas if each is not leader)
        how = self._dice.choice((signal.SIGKILL, signal.SIGKILL, signal.SIGTERM))
        with standby.frozen():
            self._cluster.stop_replica(leader, how)
            meanwhile()
