"""A Berth that reaches the API server through a fault proxy of its own."""

import signal
from contextlib import contextmanager

from prometheus_client.parser import text_string_to_metric_families

from e2e.harness.api import eventually, fetch
from e2e.harness.proxy import FaultProxy

LEASES = "/apis/coordination.k8s.io/v1/namespaces/berth-system/leases"


def metric(url, name, **labels):
    """None if there is no such series."""
    status, text = fetch(f"{url}/metrics")
    for family in text_string_to_metric_families(text if status == 200 else ""):
        for sample in family.samples:
            if sample.name == name and labels.items() <= sample.labels.items():
                return sample.value
    return None


class Replica:
    def __init__(self, plane, arguments):
        self._plane, self.proxy = plane, FaultProxy(plane)
        self.child, self.url = plane.start_berth(
            f"--kubeconfig={self.renew_token()}", *arguments, wait=False
        )

    def renew_token(self):
        self.token = self._plane.new_berth_token()
        return self._plane.write_kubeconfig(f"berth-{self.proxy.port}", self.token, self.proxy.url)

    def ready(self):
        self.child.wait_until(lambda: fetch(f"{self.url}/readyz")[0] == 200)
        return self

    def is_alive(self):
        self.child.check()
        return fetch(f"{self.url}/livez")[0] == 200

    def complains(self, saying):
        """Wait until both /readyz and the log say so."""

        def says_so():
            status, text = fetch(f"{self.url}/readyz")
            assert saying in text
            return status == 503 and saying in self.child.log.read_text()

        eventually(says_so)

    def metric(self, name, **labels):
        return metric(self.url, name, **labels)

    def leads(self):
        return self.metric("leader_election_master_status") == 1

    def writes(self):
        """All that it has sent, the Lease's aside."""
        reads = ("GET", "WATCH")
        return [r for r in self.proxy.requests if not r.startswith(reads) and LEASES not in r]

    @contextmanager
    def frozen(self):
        self.child.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.child.process.send_signal(signal.SIGCONT)

    def stop(self, how=signal.SIGKILL):
        status = self._plane.processes.stop(self.child, how)
        self.proxy.close()
        return status
