"""Which placeholders should be on a node, and which of those can be created now."""

from collections import Counter
from collections.abc import Collection, Iterable

from berth.api.demand import HostPort, ports_clash
from berth.api.node import Node
from berth.api.placeholder import Want
from berth.api.pod import Pod
from berth.api.quantity import PODS, total_of, without_pods
from berth.api.reservation import SlotKey
from berth.api.taints import CORDON, untolerated
from berth.ledger.holds import Hold, unused
from berth.ledger.ledger import Ledger
from berth.scheduling.backing.placeholders import hold_of


def wants_on(ledger: Ledger, node: Node, present: list[Pod], names: Collection[str]) -> list[Want]:
    """`names` are the scheduler names that this Berth serves."""
    places = ledger.pods_on(node.name)
    pods = [place.pod for place in places if not place.tentative]
    is_arriving = any(place.is_assumed for place in places)
    holds = filter(None, map(ledger.holds.get, ledger.holds.keys_on(node.name)))
    wants = [want for hold in holds if (want := want_for(ledger, hold, names))]
    room = _room(node, pods)
    room.subtract(total_of(want.requests for want in wants))

    # Promised room is backed as far as it has come free.
    for pod in (place.pod for place in places if place.tentative):
        # Only Berth's own binds make it shrink: a kubelet is about to reject any other newcomer.
        had = total_of(p.requests for p in present if hold_of(p) == pod.uid and not is_arriving)
        requests = without_pods({n: min(q, max(room[n], had[n])) for n, q in pod.requests.items()})
        if (ports := _still_free(pod.ports, pods)) or requests:
            slot = SlotKey.parse(pod.uid) if pod.stands_in else None
            wants.append(
                Want(
                    pod.uid,
                    node.name,
                    requests,
                    ports,
                    pod,
                    _name(pod, names),
                    slot.uid if slot else "",
                )
            )
            room.subtract(requests)
    # Where there is no place for one more pod, nobody else can take the room either.
    return wants[: max(room[PODS], 0 if is_arriving else len(present))]


def want_for(ledger: Ledger, hold: Hold, names: Collection[str]) -> Want | None:
    like = hold.stand_in
    if like.scheduler_name not in ("", *names):
        return None
    drawing = [ledger.placements[uid] for uid in ledger.consumers(hold.key, hold.node)]
    if hold.single_use and any(place.is_assumed for place in drawing):
        return None  # It is about to be spent, and the guard has it until then.
    requests = without_pods(unused(like.requests, total_of(each.pod.requests for each in drawing)))
    ports = _still_free(like.ports, (each.pod for each in drawing))
    if drawing and not requests and not ports:
        return None
    if isinstance(hold.key, SlotKey):
        return Want(
            str(hold.key), hold.node, requests, ports, like, _name(like, names), hold.key.uid
        )
    return Want(hold.offer.name, hold.node, requests, ports, like, _name(like, names))


def possible(ledger: Ledger, node: Node, staying: list[Pod], missing: list[Want]) -> list[Want]:
    """Those that would overcommit nothing, and get in the way of no drain."""
    pods = [*staying, *(each.pod for each in ledger.pods_on(node.name) if not each.tentative)]
    room, found = _room(node, pods), []
    for want in missing:
        barriers = (*node.taints, *[CORDON] * node.cordoned)
        is_closed = node.failing or untolerated(barriers, want.like.tolerations)
        fits = all(room[name] >= n for name, n in {**want.requests, PODS: 1}.items())
        if fits and not is_closed and _still_free(want.ports, pods) == want.ports:
            found.append(want)
            room.subtract({**want.requests, PODS: 1})
    return found


def _room(node: Node, pods: list[Pod]) -> Counter[str]:
    room = Counter(node.allocatable)
    room.subtract(total_of(pod.requests for pod in pods))
    return room


def _still_free(ports: tuple[HostPort, ...], pods: Iterable[Pod]) -> tuple[HostPort, ...]:
    taken = tuple(port for pod in pods for port in pod.ports) if ports else ()
    return tuple(port for port in ports if not ports_clash([port], taken))


def _name(pod: Pod, names: Collection[str]) -> str:
    return pod.scheduler_name if pod.scheduler_name in names else next(iter(names))
