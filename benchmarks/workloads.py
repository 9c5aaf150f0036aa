"""The backlogs that are drained. Each is a function of a scale, 1 being the full size."""

import random
from dataclasses import dataclass, field

from benchmarks import lifelike, trace
from tests import builders as make
from tests import supplies as give


@dataclass
class Workload:
    nodes: list
    pods: list
    #: Made with kubectl and Ready before the pods exist. Only Berth can be given these.
    reservations: list = field(default_factory=list)
    #: Created after the backlog; each must get its Reservation.
    owners: list = field(default_factory=list)
    #: Berth is timed on the Reservations, and is given no pods.
    times_reservations: bool = False
    #: What is there before the pods are.
    setting: list = field(default_factory=list)
    #: The rate is then counted from the start of the process.
    evicts: bool = False
    namespaces: tuple = ()
    #: The API server alone is timed too, as the limit for any scheduler.
    shows_limit: bool = False
    #: How many times a second the status of one of the running pods changes.
    churn: int = 0
    #: Pods that never fit. The scheduler has answered them all before the backlog is released.
    hopeless: list = field(default_factory=list)


def _nodes(scale):
    return [
        make.node(f"node-{n:04}", 32, "128Gi", zone=f"zone-{n % 10}", labels={"pool": f"p{n % 5}"})
        for n in range(int(5000 * scale))
    ]


def plain(scale):
    """One shape."""
    pods = [make.pod(f"pod-{n:05}", "100m", "256Mi") for n in range(int(10_000 * scale))]
    return Workload(_nodes(scale), pods, shows_limit=True)


def unique(scale):
    """No two pods alike; half have a node selector."""
    rng = random.Random(1)
    pods = [
        make.pod(
            f"pod-{n:05}",
            f"{100 + rng.randrange(1900)}m",
            f"{128 + n}Mi",
            labels={"app": f"app-{n}"},
            nodeSelector={"pool": f"p{rng.randrange(5)}"} if n % 2 else {},
        )
        for n in range(int(5000 * scale))
    ]
    return Workload(_nodes(scale), pods)


def _twenty_apps(scale, rules):
    apps = (f"app-{n % 20}" for n in range(int(5000 * scale)))
    pods = [
        make.pod(f"pod-{n:05}", "100m", "256Mi", labels={"app": app}, **rules(app))
        for n, app in enumerate(apps)
    ]
    return Workload(_nodes(scale), pods)


def spread(scale):
    """20 apps, each with a hard spread over zones."""
    return _twenty_apps(
        scale, lambda app: {"topologySpreadConstraints": make.spread(make.ZONE, app)}
    )


def apart(scale):
    """20 apps, each with hard anti-affinity between its pods on a host."""
    return _twenty_apps(scale, lambda app: {"affinity": make.apart(make.HOST, app=app)})


def reserve(scale):
    """2,000 Reservations become Available. The peer binds as many plain pods instead."""
    pods = plain(scale).pods[: int(2000 * scale)]
    return Workload(_nodes(scale), pods, _reservations(scale), times_reservations=True)


def owners(scale):
    """The plain workload with those Reservations in place. Every other pod owns ten of them."""
    pods = [
        make.pod(
            f"pod-{n:05}", "100m", "256Mi", labels={"app": f"app-{n // 2 % 200}"} if n % 2 else {}
        )
        for n in range(int(10_000 * scale))
    ]
    return Workload(_nodes(scale), pods, _reservations(scale))


def _reservations(scale):
    return [
        make.reservation(
            f"r-{n:04}", 1, "2Gi", app=f"app-{n % 200}", allocateOnce=n // 200 % 2 == 0
        )
        for n in range(int(2000 * scale))
    ]


def gangs(scale):
    """100 gangs of 100. To the peer they are plain pods."""
    size = {"cpu": "100m", "memory": "256Mi"}
    groups = [make.gang(f"gang-{n:03}", 100, **size) for n in range(int(100 * scale))]
    pods = [member for _, *members in groups for member in members]
    return Workload(_nodes(scale), pods, setting=[group for group, *_ in groups])


def preempt(scale):
    """1,000 full nodes, and 1,000 pods that each need three victims."""
    count = int(1000 * scale)
    victims = [
        make.pod(f"victim-{n:04}-{m}", "900m", "500Mi", nodeName=f"n{n}")
        for n in range(count)
        for m in range(4)
    ]
    pods = [make.pod(f"pod-{n:04}", 3, "500Mi", priorityClassName="high") for n in range(count)]
    setting = [make.priority_class("high", 100), *victims]
    return Workload(make.small_nodes(count), pods, setting=setting, evicts=True)


def volumes(scale):
    """1,000 nodes with attach limits, and 3,000 pods that each mount a bound, zonal volume."""
    nodes = _nodes(scale / 5)
    setting = [give.storage_class(), *(give.csi_node(_name(node), 8) for node in nodes)]
    names = [f"pod-{n:05}" for n in range(int(3000 * scale))]
    for n, name in enumerate(names):
        zone = nodes[n % len(nodes)]["metadata"]["labels"][make.ZONE]
        setting += give.bound_claim(name, nodeAffinity={"required": give.reaching(make.ZONE, zone)})
    pods = [make.pod(name, "100m", "256Mi", volumes=give.mounting(name)) for name in names]
    return Workload(nodes, pods, setting=setting)


def devices(scale):
    """1,000 nodes of 8 GPUs, and 1,000 pods that each claim one of the model that half have."""
    nodes = _nodes(scale / 5)
    setting, pods = [give.device_class()], []
    for n, node in enumerate(nodes):
        gpus = [give.device(f"gpu-{m}", "80Gi", model=f"m{n % 2}", index=m) for m in range(8)]
        setting.append(give.resource_slice(_name(node), gpus))
    for n in range(int(1000 * scale)):
        ask = give.ask(1, f'device.attributes["{give.GPU_DRIVER}"].model == "m{n % 2}"')
        claim, pod = give.device_pod(f"pod-{n:05}", ask, cpu="100m", memory="256Mi")
        setting.append(claim)
        pods.append(pod)
    return Workload(nodes, pods, setting=setting)


def deployments(scale):
    """Pods as real Deployments make them: 250 apps with Services, in 50 namespaces."""
    setting, pods = [], []
    for number in range(max(int(250 * scale), 1)):
        app = lifelike.App(number)
        setting += app.surroundings()
        pods += map(app.pod, range(20))
    random.Random(1).shuffle(pods)
    return Workload(_nodes(scale), pods, setting=setting, namespaces=lifelike.NAMESPACES)


def preferred(scale):
    """20 apps that prefer a pool, to be in the next app's zone, and to be apart on hosts."""

    def wishes(app):
        number = int(app.removeprefix("app-"))
        pool = give.reaching("pool", f"p{number % 5}")["nodeSelectorTerms"][0]
        near, apart = (
            make.term(make.ZONE, app=f"app-{(number + 1) % 20}"),
            make.term(make.HOST, app=app),
        )
        affinity = {
            "nodeAffinity": {make.PREFERRED: [{"weight": 20, "preference": pool}]},
            "podAffinity": {make.PREFERRED: [{"weight": 10, "podAffinityTerm": near}]},
            "podAntiAffinity": {make.PREFERRED: [{"weight": 100, "podAffinityTerm": apart}]},
        }
        return {"affinity": affinity}

    return _twenty_apps(scale, wishes)


def _running(nodes, cpu):
    return [make.pod(f"old-{n:04}", cpu(n), nodeName=_name(each)) for n, each in enumerate(nodes)]


def full(scale):
    """Only one node in twenty has room, and the backlog fills those to the brim."""
    nodes = _nodes(scale)
    setting = _running(nodes, lambda n: 32 if n % 20 else 12)
    return Workload(nodes, [make.pod(f"pod-{n:05}", 1) for n in range(len(nodes))], setting=setting)


def background(scale):
    """5,000 plain pods arrive while 10,000 others, of 500 sizes, fit nowhere."""
    hopeless = [
        make.pod(f"huge-{n:05}", f"{40_000 + n % 500}m") for n in range(int(10_000 * scale))
    ]
    return Workload(_nodes(scale), plain(scale / 2).pods, hopeless=hopeless)


def churn(scale):
    """5,000 plain pods, while the status of 5,000 running ones changes 100 times a second."""
    nodes = _nodes(scale)
    return Workload(nodes, plain(scale / 2).pods, setting=_running(nodes, lambda _: 1), churn=100)


def _name(manifest):
    return manifest["metadata"]["name"]


SYNTHETIC = {
    each.__name__: each
    for each in (
        *(plain, unique, spread, apart, preferred, deployments, full, background, churn),
        *(volumes, devices, gangs, preempt, reserve, owners),
    )
}


def alibaba(nodes, shapes):
    """Alibaba's trace, all pods at once."""
    pods = trace.pods(shapes)
    # The trace asks for more GPUs than there are, so only a Reservation keeps a node whole.
    whole_node = {"requests": {make.GPU: 8}}
    return Workload(
        nodes,
        pods,
        reservations=[make.reservation("training", 64, "256Gi", app="training", slot=whole_node)],
        owners=[make.pod("training", 64, "256Gi", labels={"app": "training"}, **whole_node)],
    )
