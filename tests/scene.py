"""Runs the engine by itself: a test hands it objects, lets it decide, and looks at the outcome."""

import copy
from functools import cache
from itertools import count

from pydantic import TypeAdapter

from berth.api.config import Config
from berth.api.meta import Metadata
from berth.api.pod import Pod
from berth.api.pod_manifest import PodManifest
from berth.api.reservation import ReservationSpec
from berth.kube.feeds import feeds_in_order
from berth.scheduling.attempt import Attempt
from berth.scheduling.cluster import Cluster
from berth.scheduling.cycle import Cycle
from berth.scheduling.reservations.owners import ReservationOwners
from berth.scheduling.reservations.review import review
from berth.scheduling.reservations.status import reservation_status
from tests import builders as make

adapter = cache(TypeAdapter)


class Scene:
    def __init__(self, *manifests, config=None, plugins=None):
        self._config = config or {"profiles": [{"plugins": plugins or {}}]}
        self.now = 1_800_000_000.0
        self.objects, self.notices = {}, []
        self._uids = count()
        self.restart()
        self.add(*manifests)

    def restart(self, config=None):
        """A new engine, which knows only the objects."""
        self._config = config or self._config
        self.cluster = Cluster(Config.model_validate(self._config))
        self.cycle = Cycle(self.cluster)
        feeds = [feed for stage in feeds_in_order(self.cluster) for feed in stage]
        self._feeds = {feed.path.rpartition("/")[2]: feed for feed in feeds}
        for manifest in sorted(self.objects.values(), key=self._stage):
            self._announce(manifest)
        return self

    def add(self, *manifests):
        """Add objects, or replace those of the same kind and name."""
        for manifest in map(copy.deepcopy, manifests):
            meta = manifest["metadata"]
            known = self.objects.get(key := (manifest["kind"], meta["name"]))
            meta.setdefault("uid", known["metadata"]["uid"] if known else f"uid-{next(self._uids)}")
            if manifest["kind"] not in ("Node", "Namespace", "PriorityClass", "RuntimeClass"):
                meta.setdefault("namespace", "default")
            if known and manifest["kind"] == "Reservation" and "status" in known:
                manifest.setdefault("status", known["status"])
            self.objects[key] = manifest
            self._announce(manifest)
        return self

    def edit(self, kind, name, **parts):
        """Merge fields into `metadata`, `spec` or `status`."""
        manifest = self.objects[kind, name]
        return self.add(manifest | {k: manifest.get(k, {}) | v for k, v in parts.items()})

    def delete(self, kind, name):
        meta = self.objects.pop((kind, name))["metadata"]
        self._feed(kind).on_delete(meta.get("namespace", ""), name, meta["uid"])
        return self

    def decide(self):
        """One cycle. Nothing of its plan has been written yet."""
        return self.cycle.run(lambda: self.now, max_binds=10**6)

    def settle(self, after=0):
        """Let time pass, then decide and write until nothing more happens."""
        self.now += after
        for uid in self.cluster.reservations.bookings:
            self.cluster.reservations.mark_changed(uid)
        while True:
            self.record()
            plan = self.decide()
            assert not plan.errors, plan.errors
            self.notices += plan.notices
            for bind in plan.binds:
                self.write(bind)
            if not self.record() and not plan.binds and not plan.waits:
                return self

    def write(self, bind):
        meta = self.objects["Pod", bind.pod.name]["metadata"]
        annotations = meta.get("annotations", {}) | bind.annotations
        spec = {"nodeName": bind.spot.node}
        self.edit("Pod", bind.pod.name, metadata={"annotations": annotations}, spec=spec)

    def record(self):
        """Store the statuses that have changed, and say whether any had."""
        reservations, wrote = self.cluster.reservations, False
        for booking in filter(None, map(reservations.bookings.get, reservations.take_changed())):
            review(reservations, booking, self.now)
            status = reservation_status(booking, self.cluster.ledger, self.now)
            if status != booking.stored and status.conditions:
                stored = self.objects["Reservation", booking.manifest.metadata.name]
                self.add(stored | {"status": status.model_dump(mode="json", exclude_none=True)})
                wrote = True
        return wrote

    # Outcomes.

    def node_of(self, pod):
        return self.objects["Pod", pod]["spec"].get("nodeName")

    def why(self, pod):
        return self.cluster.diagnoses[self.objects["Pod", pod]["metadata"]["uid"]]

    def status(self, reservation):
        return self.objects["Reservation", reservation]["status"]

    def condition(self, reservation, kind="Ready"):
        return next(each for each in self.status(reservation)["conditions"] if each["type"] == kind)

    def attempt(self, manifest):
        """Try a pod without adding it."""
        pod = read_pod(manifest)
        profile = self.cluster.profiles[pod.scheduler_name]
        return Attempt(self.cluster.ledger, pod, profile)

    def feasible(self, manifest):
        (rows,) = self.attempt(manifest).feasible.nonzero()
        return set(map(self.cluster.ledger.nodes.name_at, rows))

    def scores(self, manifest):
        """Weighted, by plugin and then by node."""
        attempt = self.attempt(manifest)
        (rows,) = attempt.feasible.nonzero()
        names = list(map(self.cluster.ledger.nodes.name_at, rows))
        return {
            plugin: dict(zip(names, map(int, scores), strict=True))
            for plugin, scores in attempt.scores(rows).items()
        }

    def _stage(self, manifest):
        return list(self._feeds.values()).index(self._feed(manifest["kind"]))

    def _feed(self, kind):
        return self._feeds[f"{kind.lower()}{'es' if kind.endswith('s') else 's'}"]

    def _announce(self, manifest):
        feed = self._feed(manifest["kind"])
        feed.on_set(adapter(feed.model).validate_python(manifest))


def read_pod(manifest):
    metadata = {"namespace": "default", "uid": "trial"} | manifest["metadata"]
    return Pod.read(adapter(PodManifest).validate_python(manifest | {"metadata": metadata}))


def owners_of(app):
    """The owners of `builders.reservation(app=app)`."""
    spec = ReservationSpec.model_validate(make.reservation("any", app=app)["spec"])
    return ReservationOwners.of(Metadata(namespace="default"), spec.owners)
