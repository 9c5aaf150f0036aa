"""Random devices, and pods that claim them."""

from itertools import count

from e2e.differential.dice import Dice
from tests import builders as make
from tests import supplies
from tests.builders import ZONE

_GPU, _NIC, _COMMON = "gpu.example.com", "nic.example.com", "common.example.com"
_ZONES = ["z1", "z2"]
_OWN, _MEMORY = "device.attributes[device.driver]", "device.capacity[device.driver].memory"
_SELECTORS = [
    f'{_OWN}.model == "a"',
    f'{_OWN}.model in ["b", "c"] || {_OWN}.fast',
    f'{_OWN}.firmware.isGreaterThan(semver("1.9.0"))',
    f'{_OWN}.firmware.compareTo(semver("2.0.0")) < 0',
    f"{_OWN}.firmware.major() == 2",
    f'{_MEMORY}.compareTo(quantity("40G")) >= 0',
    f'{_MEMORY}.isLessThan(quantity("40Gi"))',
    f'{_MEMORY} == quantity("16384Mi")',
    f'{_MEMORY}.add(quantity("1Gi")).isGreaterThan(quantity("40Gi"))',
    f'"numa" in device.attributes["{_COMMON}"]',
    f'device.attributes["{_COMMON}"].?numa.orValue(0) == 0',
    f'cel.bind(own, {_OWN}, own.fast && !own.model.startsWith("c"))',
]
_FAILING = f'device.attributes["{_GPU}"].absent == 1'


class DeviceGenerator:
    """Every name outside the namespace begins with `prefix`, so clusters do not meet."""

    def __init__(self, seed, prefix):
        self._dice, self._prefix, self._numbers = Dice(seed), prefix, count()
        self._nodes = [f"{prefix}-n{n}" for n in range(self._dice.randint(3, 7))]
        self._claims = []
        #: In an order in which they can be created.
        self.manifests = [
            *(make.node(name, zone=self._dice.choice(_ZONES)) for name in self._nodes),
            *self._classes(),
            *self._slices(),
        ]

    def pod(self, name):
        uses = [self._use() for _ in range(self._dice.choice([1, 1, 1, 2]))]
        if self._dice.chance(0.12):
            uses = [self._lone_use()]
        uses = [each for n, each in enumerate(uses) if each not in uses[:n]]
        return make.pod(name, resourceClaims=[u | {"name": f"c{n}"} for n, u in enumerate(uses)])

    def _classes(self):
        yield supplies.device_class(f"{self._prefix}-gpu", _GPU, config=[self._config()])
        yield supplies.device_class(f"{self._prefix}-nic", _NIC)
        yield supplies.device_class(f"{self._prefix}-any", selectors=[])

    def _slices(self):
        dice = self._dice
        for node in self._nodes:
            for driver, probability in ((_GPU, 0.85), (_NIC, 0.5)):
                if dice.chance(probability):
                    yield from self._pool(driver, {"nodeName": node})
        for zone in dice.few(_ZONES, 0, 2):
            yield from self._pool(_NIC, {"nodeSelector": supplies.reaching(ZONE, zone)})
        if dice.chance(0.4):
            yield from self._pool(dice.choice([_GPU, _NIC]), {"allNodes": True})

    def _pool(self, driver, reach):
        dice, name = self._dice, self._name()
        current = dice.choice([1, 1, 2])
        declared = current + dice.chance(0.06)
        for generation in [2] * current + [1] * dice.chance(0.2):
            pool = {"name": name, "generation": generation, "resourceSliceCount": declared}
            spec = {"driver": driver, "pool": pool, "devices": dice.some(self._device, 1, 4)}
            identity = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice"}
            yield identity | {"metadata": {"name": self._name()}, "spec": spec | reach}

    def _device(self):
        dice = self._dice
        return supplies.device(
            self._name(),
            dice.choice(["16Gi", "40G", "40Gi", "80Gi"]),
            model=dice.choice("abc"),
            fast=dice.chance(0.5),
            firmware={"version": dice.choice(["1.2.0", "1.10.0", "2.0.0-rc.1", "2.0.0"])},
            **({f"{_COMMON}/numa": dice.choice([0, 1])} if dice.chance(0.85) else {}),
        )

    def _use(self):
        dice, name = self._dice, self._name()
        if self._claims and dice.chance(0.2):
            return {"resourceClaimName": dice.choice(self._claims)}
        asks = [self._request() for _ in range(dice.choice([1, 1, 1, 2, 2, 3]))]
        fields = {}
        # Where a constraint rules out `All` on one node, kube-scheduler fails the whole attempt.
        each_ask = (ask for each in asks for ask in (each if isinstance(each, list) else [each]))
        if all("count" in ask for ask in each_ask) and dice.chance(0.45):
            attribute = dice.choice([f"{_COMMON}/numa", f"{_COMMON}/numa", f"{_GPU}/model"])
            fields["constraints"] = [{"matchAttribute": attribute, "requests": self._among(asks)}]
        if dice.chance(0.3):
            fields["config"] = [self._config() | {"requests": self._among(asks)}]
        if dice.chance(0.3):
            self.manifests.append(supplies.claim_template(name, *asks, **fields))
            return {"resourceClaimTemplateName": name}
        self.manifests.append(supplies.device_claim(name, *asks, **fields))
        self._claims.append(name)
        return {"resourceClaimName": name}

    def _lone_use(self):
        """Beside other claims, kube-scheduler's answer to these depends on their order."""
        if self._dice.chance(0.15):
            asks = [supplies.ask(1, _FAILING, kind=f"{self._prefix}-gpu")]
        else:
            asks = [self._ask() | {"adminAccess": True}, *self._dice.some(self._ask, 0, 1)]
            self._dice.shuffle(asks)
        self.manifests.append(supplies.device_claim(name := self._name(), *asks))
        return {"resourceClaimName": name}

    def _request(self):
        if self._dice.chance(0.3):
            # kube-scheduler 1.34 can refuse a claim that `All` in a later alternative would meet.
            return [self._ask(), *self._dice.some(lambda: self._ask(may_take_all=False), 1, 2)]
        return self._ask()

    def _ask(self, *, may_take_all=True):
        dice = self._dice
        kind = dice.choices(["gpu", "nic", "any", "absent"], [50, 25, 24, 1])[0]
        selectors = dice.sample(_SELECTORS, dice.choice([0, 0, 1, 1, 2]))
        amount = dice.choice([1, 1, 1, 1, 1, 2, 2, 3, None if may_take_all else 1])
        return supplies.ask(amount, *selectors, kind=f"{self._prefix}-{kind}")

    def _among(self, asks):
        names = [f"r{n}" for n in range(len(asks))]
        names += [f"r{n}/a1" for n, each in enumerate(asks) if isinstance(each, list)]
        return self._dice.few(names, 0, 2)

    def _config(self):
        return {"opaque": {"driver": _GPU, "parameters": {"id": next(self._numbers)}}}

    def _name(self):
        return f"{self._prefix}-{next(self._numbers)}"
