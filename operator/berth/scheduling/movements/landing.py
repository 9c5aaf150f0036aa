"""Finds the pod that has replaced one that was evicted."""

from berth.api.movement import Move, MoveState, Replacement, Siblings
from berth.api.pod import Pod
from berth.api.reservation import ALLOCATED_ANNOTATION
from berth.scheduling.cluster import Cluster


def siblings_of(cluster: Cluster, pod: Pod) -> Siblings:
    """It is told by the API server's clock alone, which need not agree with ours."""
    link = pod.controller
    assert link is not None
    running = cluster.workloads.running(link.uid)
    newest = max((each.created for each in running), default=pod.created)
    uids = [each.uid for each in running if each.created == newest]
    return Siblings(
        controller=link.uid,
        keeps_name=link.kind == "StatefulSet",
        is_read=cluster.ledger.catalog.controller_of(pod) is not None,
        newest=newest,
        uids=uids,
    )


def follow_replacement(cluster: Cluster, move: Move) -> None:
    placed = move.replacement and cluster.ledger.placements.get(move.replacement.uid)
    pod = placed.pod if placed and not placed.pod.terminating else _find(cluster, move)
    if pod is None:
        # A Job's pod may have done its work already.
        stored = cluster.movements.reservation_of(move)
        if move.replacement or (stored and stored.phase == "Succeeded"):
            _finish(move, move.replacement.node if move.replacement else move.to)
        elif _is_not_missed(cluster, move):
            move.reservation = move.siblings = None
            move.state, move.message = MoveState.MISMATCHED, "Its controller wants no replacement."
        return
    move.replacement = Replacement(name=pod.name, node=pod.node_name, uid=pod.uid)
    move.reservation = None
    if pod.ready:
        _finish(move, pod.node_name)


def _is_not_missed(cluster: Cluster, move: Move) -> bool:
    """Its workload has been scaled down, rolled over or deleted, or has finished."""
    siblings, placed = move.siblings, cluster.ledger.placements.get(move.pod.uid)
    if not (siblings and siblings.is_read) or (placed and not placed.pod.terminating):
        return False
    workloads = cluster.workloads
    return len(workloads.running(siblings.controller)) >= workloads.wanted(siblings.controller)


def _finish(move: Move, node: str | None) -> None:
    move.reservation = move.siblings = None
    if node == move.to:
        move.state, move.message = MoveState.LANDED, None
    else:
        move.state, move.message = MoveState.MISMATCHED, f"Its replacement went to {node}."


def _find(cluster: Cluster, move: Move) -> Pod | None:
    """The one that took the held room, or else a new one that no other move can call its own."""
    siblings = move.siblings
    assert siblings is not None
    everyone = [each for other in cluster.movements.by_uid.values() for each in other.moves]
    counted = {each.replacement.uid for each in everyone if each.replacement}
    holds = [each.reservation for each in everyone if each.reservation]
    strays = []
    for pod in cluster.workloads.running(siblings.controller):
        took = pod.directives.get(ALLOCATED_ANNOTATION, "")
        if pod.uid in counted or (siblings.keeps_name and pod.name != move.pod.name):
            continue
        if f'"{move.reservation}"' in took:
            return pod
        is_new = pod.created >= siblings.newest and pod.uid not in siblings.uids
        if is_new and not any(f'"{name}"' in took for name in holds):
            strays.append(pod)
    return min(strays, key=lambda pod: (pod.node_name != move.to, pod.created), default=None)
