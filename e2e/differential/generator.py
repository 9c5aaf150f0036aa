"""Random clusters and pods, from small vocabularies so that rules often meet."""

import random

from tests import builders as make
from tests.builders import GPU, HOST, PREFERRED, REQUIRED, ZONE

NAMESPACES = {"red": {"team": "a"}, "green": {"team": "a", "env": "prod"}, "blue": {"team": "b"}}
_POD_LABELS = {"app": ["web", "db", "cache"], "tier": ["front", "back"], "rev": ["1", "2"]}
_NODE_LABELS = {ZONE: ["z1", "z2", "z3"], "rack": ["r1", "r2", "r3", "r4"], "gen": ["1", "5", "x"]}
_IMAGES = {"small:1": 40 * 2**20, "big:latest": 900 * 2**20, "example.com/huge:2": 3 * 2**30}
_TAINT_KEYS = ["gpu", "spot", "node.kubernetes.io/unschedulable"]
_EFFECTS = ["NoSchedule", "NoExecute", "PreferNoSchedule"]


class Generator:
    def __init__(self, seed):
        self._rng = rng = random.Random(seed)
        self._pick, self._sample = rng.choice, rng.sample
        self._names = [f"n{n}" for n in range(rng.randint(4, 14))]

    def nodes(self):
        return [self._node(name) for name in self._names]

    def groupings(self):
        """What kube-scheduler's default spreading reads."""
        for namespace in NAMESPACES:
            metadata = {"name": "web", "namespace": namespace}
            if self._chance(0.6):
                spec = {"selector": {"tier": "front"}, "ports": [{"port": 80}], "clusterIP": "None"}
                yield {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}
            yield make.deployment("web", 0) | {"kind": "ReplicaSet", "metadata": metadata}

    def bound_pod(self, name):
        """Bound with no regard for fit. Some will be terminating."""
        pod = self.pod(name)
        pod["spec"] |= {"nodeName": self._pick(self._names), "terminationGracePeriodSeconds": 999}
        return pod, self._chance(0.15)

    def pod(self, name):
        spec = {"containers": self._some(self._container, 1, 2), "tolerations": []}
        if self._chance(0.25):
            spec["initContainers"] = self._some(self._init_container, 1, 3)
        ports = set()
        for number, container in enumerate(spec["containers"] + spec.get("initContainers", [])):
            container["name"] = f"c{number}"
            for port in container["ports"]:  # One pod may not name a port twice.
                container["ports"] = [] if port["hostPort"] in ports else [port]
                ports.add(port["hostPort"])
        if self._chance(0.06):
            spec["resources"] = {"requests": {"cpu": "7", "memory": "21Gi"}}
        if self._chance(0.08):
            spec["runtimeClassName"] = "heavy"
        if self._chance(0.6):
            spec["tolerations"] = self._some(self._toleration, 1, 3)
        if self._chance(0.12):
            spec["nodeSelector"] = self._labels(_NODE_LABELS, 0.4)
        spec["affinity"] = {}
        if self._chance(0.35):
            spec["affinity"]["nodeAffinity"] = self._node_affinity()
        for kind in ("podAffinity", "podAntiAffinity"):
            if self._chance(0.3):
                spec["affinity"][kind] = self._pod_affinity()
        if self._chance(0.4):
            pairs = [
                (k, w) for k in (HOST, ZONE, "rack") for w in ("DoNotSchedule", "ScheduleAnyway")
            ]
            chosen = self._sample(pairs, self._rng.randint(1, 3))
            spec["topologySpreadConstraints"] = [self._spread(*pair) for pair in chosen]
        if self._chance(0.05):
            spec["priorityClassName"] = "polite"
        labels = self._labels(_POD_LABELS, 0.7)
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "1"}
        return make.pod(
            name,
            namespace=self._pick(list(NAMESPACES)),
            labels=labels,
            owner=owner if labels.get("app") == "web" else None,
            **spec,
        )

    def _node(self, name):
        room = {"pods": self._pick([3, 8, 110, 110]), "ephemeral-storage": "20Gi"}
        if self._chance(0.4):
            room[GPU] = self._pick([1, 4])
        pairs = self._sample(
            [(k, e) for k in _TAINT_KEYS for e in _EFFECTS], self._pick([0, 0, 0, 1, 1, 2])
        )
        node = make.node(
            name,
            self._pick(["2", "7500m", "16", "48"]),
            self._pick(["4Gi", "30G", "64Gi", "250Gi"]),
            labels=self._labels(_NODE_LABELS, 0.85),
            room=room,
            images=[image for image in _IMAGES.items() if self._chance(0.35)],
            taints=[make.taint(key, self._pick(["", "a", "b"]), effect) for key, effect in pairs],
            unschedulable=self._chance(0.08),
        )
        if self._chance(0.05):
            del node["metadata"]["labels"][HOST]
        return node

    def _container(self):
        requests = {GPU: self._pick([1, 2])} if self._chance(0.08) else {}
        if self._chance(0.1):
            requests["ephemeral-storage"] = self._pick(["1Gi", "15Gi"])
        container = make.container(
            cpu=self._pick([None, "0", "10m", "250m", "0.5", "1", "1300m"]),
            memory=self._pick([None, "0", "100M", "1e9", "1.5Gi", "3Gi", "1500m"]),
            requests=requests,
            image=self._pick([*_IMAGES, "big", "absent"]),
        )
        if self._chance(0.15):
            port = {"containerPort": 80, "hostPort": self._pick([80, 443])}
            port["protocol"] = self._pick(["TCP", "TCP", "UDP"])
            container["ports"] = [port | {"hostIP": self._pick(["", "0.0.0.0", "10.0.0.1", "::"])}]
        return container

    def _init_container(self):
        return self._container() | ({"restartPolicy": "Always"} if self._chance(0.5) else {})

    def _toleration(self):
        effect = {"effect": self._pick(["", *_EFFECTS])}
        if self._chance(0.5):
            return {"key": self._pick(["", *_TAINT_KEYS]), "operator": "Exists"} | effect
        return {"key": self._pick(_TAINT_KEYS), "value": self._pick(["", "a", "b"])} | effect

    def _node_affinity(self):
        def node_term():
            term = {"matchExpressions": self._some(self._node_expression, 0, 2)}
            if self._chance(0.25):
                term["matchFields"] = self._some(self._name_field, 1, 2)
            return term

        affinity = {}
        if self._chance(0.6):
            affinity[REQUIRED] = {"nodeSelectorTerms": self._some(node_term, 1, 3)}
        if self._chance(0.6):
            terms = self._some(node_term, 1, 3)
            affinity[PREFERRED] = [{"weight": self._weight(), "preference": t} for t in terms]
        return affinity

    def _node_expression(self):
        if self._chance(0.25):
            operator = self._pick(["Gt", "Lt"])
            return {"key": "gen", "operator": operator, "values": [self._pick(["0", "3", "5"])]}
        return self._expression(_NODE_LABELS)

    def _name_field(self):
        operator, name = self._pick(["In", "In", "NotIn"]), self._pick(self._names)
        return {"key": "metadata.name", "operator": operator, "values": [name]}

    def _pod_affinity(self):
        affinity = {}
        if self._chance(0.55):
            affinity[REQUIRED] = self._some(self._pod_term, 1, 2)
        if self._chance(0.6):
            terms = self._some(self._pod_term, 1, 2)
            affinity[PREFERRED] = [{"weight": self._weight(), "podAffinityTerm": t} for t in terms]
        return affinity

    def _pod_term(self):
        term = {"topologyKey": self._pick([HOST, HOST, ZONE, "rack"])} | self._pod_selector()
        if self._chance(0.3):
            term["namespaces"] = self._sample(list(NAMESPACES), 2)
        if self._chance(0.3):
            term["namespaceSelector"] = self._pick(
                [{}, make.select(team="a"), make.select(env="prod")]
            )
        if "matchLabelKeys" in term and self._chance(0.5):
            term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
        return term

    def _spread(self, key, when):
        spread = {"topologyKey": key, "whenUnsatisfiable": when, "maxSkew": self._pick([1, 1, 2])}
        if when == "DoNotSchedule" and self._chance(0.25):
            spread["minDomains"] = self._rng.randint(1, 5)
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if self._chance(0.4):
                spread[policy] = self._pick(["Honor", "Ignore"])
        return spread | self._pod_selector()

    def _pod_selector(self):
        if self._chance(0.05):
            return {}
        vocabulary = {key: _POD_LABELS[key] for key in ("app", "tier")}
        selector = {"matchLabels": self._labels(vocabulary, 0.45)}
        if self._chance(0.3):
            selector["matchExpressions"] = [self._expression(vocabulary)]
        return {"labelSelector": selector} | (
            {"matchLabelKeys": ["rev"]} if self._chance(0.2) else {}
        )

    def _expression(self, vocabulary):
        key = self._pick(list(vocabulary))
        operator = self._pick(["In", "In", "NotIn", "Exists", "DoesNotExist"])
        values = self._sample(vocabulary[key], self._pick([1, 2])) if "In" in operator else []
        return {"key": key, "operator": operator, "values": values}

    def _labels(self, vocabulary, chance):
        return {
            key: self._pick(values) for key, values in vocabulary.items() if self._chance(chance)
        }

    def _some(self, make_one, least, most):
        return [make_one() for _ in range(self._rng.randint(least, most))]

    def _weight(self):
        return self._rng.randint(1, 100)

    def _chance(self, probability):
        return self._rng.random() < probability
