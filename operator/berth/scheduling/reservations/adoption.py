"""`preAllocation`: laying slots over owners that are already running."""

from collections import defaultdict
from collections.abc import Iterator

from berth.api.pod import Pod
from berth.api.quantity import total_of
from berth.api.taints import untolerated
from berth.api.wishes import wishes_of
from berth.ledger.ledger import Ledger
from berth.scheduling.reservations.terms import Terms


def adoptable(ledger: Ledger, terms: Terms) -> list[list[Pod]]:
    """Sets of pods that one slot could take over, each set on one node, the fullest first."""
    by_node: defaultdict[str, list[Pod]] = defaultdict(list)
    home, reaches_out = terms.owners.home, terms.owners.known_as is not None
    for pod, node, hold, *_ in ledger.placements.values():
        if (
            (pod.namespace == home or reaches_out)
            and pod.is_bound
            and not pod.terminating
            and (hold is None or ledger.holds.get(hold) is None)
            and terms.owners.include(pod, ledger.catalog)
            and _would_accept(pod, terms)
        ):
            by_node[node].append(pod)
    sets = [each for pods in by_node.values() for each in _fill_slots(pods, terms)]
    return sorted(sets, key=lambda pods: (-_fullness(pods, terms), pods[0].uid))


def _would_accept(pod: Pod, terms: Terms) -> bool:
    try:
        wishes = wishes_of(pod)
    except ValueError:
        return False
    if untolerated(terms.offer.taints, wishes.tolerations):
        return False
    size = terms.stand_in.requests
    return wishes.name in ("", terms.offer.name) and all(
        pod.requests.get(name) == size.get(name) for name in wishes.exact
    )


def _fill_slots(pods: list[Pod], terms: Terms) -> Iterator[list[Pod]]:
    policy = terms.spec.pre_allocation_policy
    several = policy is not None and policy.enable_multiple
    sets: list[list[Pod]] = []
    for pod in sorted(pods, key=lambda each: (-_fullness([each], terms), each.uid)):
        home = next((each for each in sets if several and _fit([*each, pod], terms)), None)
        if home is not None:
            home.append(pod)
        elif _fit([pod], terms) and _fullness([pod], terms):
            sets.append([pod])
    return iter(sets)


def _shares(pods: list[Pod], terms: Terms) -> list[float]:
    used = total_of(pod.requests for pod in pods)
    return [used[name] / terms.stand_in.requests[name] for name in terms.resources]


def _fit(pods: list[Pod], terms: Terms) -> bool:
    return max(_shares(pods, terms), default=0) <= 1


def _fullness(pods: list[Pod], terms: Terms) -> float:
    return sum(_shares(pods, terms))
