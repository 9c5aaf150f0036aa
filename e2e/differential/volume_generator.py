"""Random storage, and pods that claim it."""

from itertools import count

from e2e.differential.dice import Dice
from tests import builders as make
from tests import supplies
from tests.builders import HOST, ZONE

_OLD_ZONE, _REGION = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/region"
_ZONES = ["z1", "z2", "z3"]
_ONCE, _MANY, _ONE_POD = "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"


class VolumeGenerator:
    """Every name outside the namespace begins with `prefix`, so clusters do not meet."""

    def __init__(self, seed, prefix):
        self._dice, self._prefix, self._numbers = Dice(seed), prefix, count()
        self._nodes = [f"{prefix}-n{n}" for n in range(self._dice.randint(3, 7))]
        self._driver, self._measured = f"{prefix}.example.com", f"{prefix}.measured.example.com"
        self._bound, self._delayed = [], []
        #: In an order in which they can be created.
        self.manifests = [*self._nodes_and_limits(), *self._classes(), *self._volumes()]

    def pod(self, name):
        volumes = self._dice.some(self._pod_volume, 1, 3)
        # kube-scheduler conflicts with its own write if a pod names an unbound claim twice.
        volumes = [each for n, each in enumerate(volumes) if each not in volumes[:n]]
        return make.pod(name, volumes=[v | {"name": f"v{n}"} for n, v in enumerate(volumes)])

    def _nodes_and_limits(self):
        dice = self._dice
        for name in self._nodes:
            chances = [(ZONE, _ZONES, 0.8), (_OLD_ZONE, _ZONES, 0.2), (_REGION, ["r1", "r2"], 0.3)]
            labels = {key: dice.choice(values) for key, values, p in chances if dice.chance(p)}
            yield make.node(name, labels=labels)
            drivers = [
                {"name": driver, "nodeID": name}
                | ({"allocatable": {"count": dice.randint(0, 4)}} if dice.chance(0.8) else {})
                for driver in (self._driver, self._measured, "ebs.csi.aws.com")
                if dice.chance(0.8)
            ]
            if dice.chance(0.85):
                yield _storage("CSINode", name, spec={"drivers": drivers})

    def _classes(self):
        dice, prefix = self._dice, self._prefix
        yield supplies.storage_class(f"{prefix}-now", self._driver, "Immediate")
        yield supplies.storage_class(f"{prefix}-static", "kubernetes.io/no-provisioner")
        terms = dice.some(lambda: {"key": ZONE, "values": dice.few(_ZONES, 1, 2)}, 1, 2)
        terms = {frozenset(each["values"]): each for each in terms}.values()
        allowed = [{"matchLabelExpressions": [each]} for each in terms]
        yield supplies.storage_class(f"{prefix}-zonal", self._driver, allowedTopologies=allowed)
        yield supplies.storage_class(f"{prefix}-measured", self._measured)
        yield _storage("CSIDriver", self._measured, spec={"storageCapacity": dice.chance(0.9)})
        for _ in range(dice.randint(2, 5)):
            places = [{HOST: dice.choice(self._nodes)}, {ZONE: dice.choice(_ZONES)}] * 3 + [{}]
            chances = {"capacity": 0.9, "maximumVolumeSize": 0.3}
            fields = {
                k: dice.choice(["0", "3Gi", "9Gi"]) for k in chances if dice.chance(chances[k])
            }
            if dice.chance(0.9):
                fields["nodeTopology"] = {"matchLabels": dice.choice(places)}
            kind = f"{prefix}-measured"
            yield _storage("CSIStorageCapacity", self._name(), storageClassName=kind, **fields)

    def _volumes(self):
        dice = self._dice
        # No two are of one size, so the smallest that suits a claim is always determined.
        for size in dice.sample(range(1000, 9000, 100), dice.randint(8, 20)):
            kind = dice.choice(["static", "static", "static", "zonal"])
            volume = self._volume(f"{size}Mi", kind, dice.choice([[_ONCE], [_ONCE, _MANY]]))
            volume["metadata"]["labels"] = {"speed": dice.choice(["fast", "slow"])}
            volume["spec"]["volumeMode"] = "Block" if dice.chance(0.1) else "Filesystem"
            yield volume
        for _ in range(8):
            modes = [dice.choice([_ONCE, _ONCE, _MANY, _ONE_POD])]
            volume = self._volume("1Gi", "bound", modes)
            name, kind = volume["metadata"]["name"], volume["spec"]["storageClassName"]
            if dice.chance(0.4):
                key = dice.choice([ZONE, ZONE, _OLD_ZONE, _REGION])
                values = dice.few(["r1", "r2"] if key == _REGION else _ZONES, 1, 2)
                volume["metadata"]["labels"] = {key: "__".join(values)}
            self._bound.append(name)
            yield volume
            yield supplies.volume_claim(name, kind=kind, modes=modes, volumeName=name)
            if dice.chance(0.3):
                node = dice.choice(self._nodes)
                yield make.pod(f"user-of-{name}", nodeName=node, volumes=supplies.mounting(name))
                yield self._attachment(name, node)
        # No pod wants these. kube-scheduler would count one that the pod wants twice.
        for node in dice.few(self._nodes, 0, 3):
            yield (volume := self._volume("1Gi", "left", [_ONCE]))
            yield self._attachment(volume["metadata"]["name"], node)

    def _volume(self, size, kind, modes):
        dice, name = self._dice, self._name()
        csi = {"driver": self._driver, "volumeHandle": name}
        volume = supplies.volume(name, size, kind=f"{self._prefix}-{kind}", modes=modes, csi=csi)
        if dice.chance(0.5 if kind == "bound" else 0.9):
            terms = dice.some(self._node_term, 1, dice.choice([1, 1, 2]))
            volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}
        return volume

    def _node_term(self):
        dice = self._dice
        key, values = dice.choice([(HOST, self._nodes), (ZONE, _ZONES)])
        operator = dice.choice(["In", "In", "In", "NotIn"])
        expression = {"key": key, "operator": operator, "values": dice.few(values, 1, 2)}
        by_name = {"key": "metadata.name", "operator": "In", "values": [dice.choice(self._nodes)]}
        return {"matchExpressions": [expression]} | (
            {"matchFields": [by_name]} if dice.chance(0.08) else {}
        )

    def _attachment(self, volume, node):
        source = {"persistentVolumeName": volume}
        spec = {"attacher": self._driver, "nodeName": node, "source": source}
        return _storage("VolumeAttachment", self._name(), spec=spec)

    def _pod_volume(self):
        dice = self._dice
        weights = {"bound": 40, "new": 27, "shared": 6, "inline": 17, "ephemeral": 8, "missing": 2}
        match dice.choices(list(weights), weights.values())[0]:
            case "inline":
                return self._inline_disk()
            case "ephemeral":
                return {"ephemeral": {"volumeClaimTemplate": {"spec": self._claim()["spec"]}}}
            case "bound":
                name = dice.choice(self._bound)
            case "missing":
                name = "missing"
            case "shared" if self._delayed:
                name = dice.choice(self._delayed)
            case _:
                self.manifests.append(claim := self._claim())
                self._delayed.append(name := claim["metadata"]["name"])
        return {"persistentVolumeClaim": {"claimName": name}}

    def _claim(self):
        dice = self._dice
        kind = dice.choices(["static", "zonal", "measured", "now", "absent"], [12, 5, 6, 1, 1])[0]
        return supplies.volume_claim(
            self._name(),
            dice.choice(["1Gi", "3Gi", "5G", "8Gi"]),
            kind=f"{self._prefix}-{kind}",
            modes=[dice.choice([_ONCE, _ONCE, _ONCE, _MANY])],
            **({"selector": make.select(speed="fast")} if dice.chance(0.15) else {}),
        )

    def _inline_disk(self):
        dice = self._dice
        name, access = dice.choice(["a", "b"]), {"readOnly": dice.chance(0.5)}
        disks = {
            "awsElasticBlockStore": {"volumeID": f"vol-{name}"},
            "gcePersistentDisk": {"pdName": name},
            "iscsi": {
                "targetPortal": "t.example",
                "iqn": f"iqn.2001-04.com.example:{name}",
                "lun": 0,
            },
            "rbd": {"monitors": dice.few(["m1", "m2", "m3"], 1, 2), "image": name},
        }
        kind = dice.choice(list(disks))
        return {kind: disks[kind] | access}

    def _name(self):
        return f"{self._prefix}-{next(self._numbers)}"


def _storage(kind, name, **parts):
    return {"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}} | parts
