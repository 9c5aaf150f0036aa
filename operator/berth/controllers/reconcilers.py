"""The reconcilers of all Berth's kinds, as one."""

from collections.abc import Callable

from berth.api.pod_group import BERTH_KIND, GroupKey
from berth.controllers.movement import MovementReconciler
from berth.controllers.pod_group import PodGroupReconciler
from berth.controllers.replacement import ReplacementReconciler
from berth.controllers.reservation import ReservationReconciler
from berth.kube.client import Client
from berth.kube.writers import Writers
from berth.scheduling.cluster import Cluster

#: The plurals whose kopf events wake a reconciler.
WATCHED = ("reservations", "podgroups", "movements")


class Reconcilers:
    def __init__(
        self, client: Client, cluster: Cluster, writers: Writers, on_change: Callable[[], None]
    ) -> None:
        self._reservations = ReservationReconciler(client, cluster.reservations, writers, on_change)
        self._pod_groups = PodGroupReconciler(client, cluster, writers, on_change)
        self._movements = MovementReconciler(client, cluster, writers, on_change)
        self._replacements = ReplacementReconciler(client, cluster.replacements, writers)

    def wake(self, plural: str, namespace: str, name: str, uid: str) -> None:
        if plural == "reservations":
            self._reservations.wake(uid)
        elif plural == "movements":
            self._movements.wake()
        else:
            self._pod_groups.wake(GroupKey(BERTH_KIND, namespace, name))

    def reconcile_changed(self) -> None:
        self._reservations.reconcile_changed()
        self._pod_groups.reconcile_changed()
        self._movements.reconcile_changed()
        self._replacements.reconcile_changed()
