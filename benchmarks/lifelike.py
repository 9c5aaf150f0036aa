"""Pods as a Deployment makes them, with all the fields that a scheduler must read past."""

import random

from tests import builders as make

NAMESPACES = tuple(f"team-{number}" for number in range(50))


class App:
    def __init__(self, number):
        rng = random.Random(number)
        self._name, self._namespace = f"app-{number}", NAMESPACES[number % len(NAMESPACES)]
        revision = f"{rng.getrandbits(40):x}"
        self._replica_set = f"{self._name}-{revision}"
        self._labels = {"app": self._name, "pod-template-hash": revision, "tier": rng.choice("abc")}
        probe = {"httpGet": {"path": "/healthz", "port": 8080}, "periodSeconds": 5}
        main = make.container(
            "main",
            f"{rng.randrange(1, 10) * 100}m",
            f"{rng.randrange(1, 9) * 128}Mi",
            image=f"example.com/{self._name}:1.{number}",
            env=[{"name": f"SETTING_{n}", "value": f"{rng.getrandbits(64):x}"} for n in range(8)],
            readinessProbe=probe,
            livenessProbe=probe,
            volumeMounts=[{"name": "config", "mountPath": "/etc/app"}],
        )
        main["ports"] = [{"name": "http", "containerPort": 8080}]
        self._spec = {
            "containers": [main, make.container("proxy", "50m", "64Mi")],
            "volumes": [{"name": "config", "configMap": {"name": self._name}}],
        }

    def surroundings(self):
        metadata = {"name": self._replica_set, "namespace": self._namespace}
        replica_set = make.deployment(self._name, 0, labels=self._labels)
        spec = {"selector": {"app": self._name}, "ports": [{"port": 80}], "clusterIP": "None"}
        return [
            replica_set | {"kind": "ReplicaSet", "metadata": metadata},
            {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec},
        ]

    def pod(self, number):
        name = self._replica_set
        return make.pod(
            f"{name}-{number}",
            namespace=self._namespace,
            labels=self._labels,
            annotations={"prometheus.io/scrape": "true", "prometheus.io/port": "8080"},
            owner={"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name},
            **self._spec,
        )
