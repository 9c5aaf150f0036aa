"""Replays Alibaba's pods on a virtual clock, with a fifth of the GPUs reserved.

`python -m benchmarks.lending FOLDER` prints how long reserved GPUs stand idle, without and with
lending and backfill. The method is in docs/bookings.md.
"""

import argparse
import heapq
import random
from pathlib import Path

from benchmarks import trace
from berth.api.meta import timestamp
from berth.api.quantity import PODS
from tests import builders as make
from tests.builders import GPU
from tests.scene import START, Scene

HOUR, TICK = 3600, 120
LONGEST, PATIENCE = 8 * HOUR, HOUR
LOAD, NODE_SHARE = 1.2, 16
CAP, GRACE = 30, 300
SLOT = {"cpu": 88, "memory": "320Gi", "requests": {GPU: 8}}


class Replay(Scene):
    def __init__(self, nodes, pods, *, shares):
        super().__init__(*nodes, config={"starvation": {"enabled": False}})
        self._shares, self._ends, self._seconds, self._since = shares, [], {}, {}
        self.reserved = self.idle = 0
        self.owner_waits, self.evictions = [], 0
        gpus = sum(int(each["status"]["allocatable"].get(GPU, 0)) for each in nodes)
        self._span = sum(each["gpus"] * each["seconds"] for each in pods) / (gpus * LOAD)
        self._arrivals = [(START + self._span * n / len(pods), each) for n, each in enumerate(pods)]
        self._slots = round(gpus / 5 / 8 / 2)

    def run(self):
        """Half is a team's standing Reservation. Half is booked for a run in the last quarter."""
        start, slots = START + self._span * 0.75 // TICK * TICK, self._slots
        slot = {"replicas": slots, "allocateOnce": False, "ttl": "0s"}
        slot["template"] = make.template(**SLOT)
        self.add(make.reservation("team", app="team", lend=self._shares, **slot))
        self.add(make.reservation("run", app="run", startsAt=timestamp(start), **slot)).settle()
        self._arrivals.reverse()
        while self._arrivals:
            self._advance(self.now + TICK)
            if self.now == start:
                for number in range(slots):
                    self._submit(make.pod(f"run-{number}", labels={"app": "run"}, **SLOT), 10**9)
            while self._arrivals and self._arrivals[-1][0] <= self.now:
                row = self._arrivals.pop()[1]
                self._submit(self._pod(row), row["seconds"])
            self.settle()
            nodes = self.cluster.ledger.nodes
            held = nodes.held[GPU]
            unused = nodes.free[GPU] + held + nodes.tentative[GPU] - nodes.overlap[GPU]
            self.idle += held.clip(max=unused).sum() * TICK / HOUR
            self.reserved += 2 * slots * 8 * TICK / HOUR
        return self

    def _pod(self, row):
        labels, spec = {}, {"terminationGracePeriodSeconds": GRACE}
        if row["is_owner"]:
            labels["app"] = "team"
        elif self._shares and row["qos"] == "BE":
            labels["berth.dev/borrow"] = "true"
        elif self._shares and row["seconds"] < LONGEST:
            spec["activeDeadlineSeconds"] = 2 * row["seconds"] + TICK
        size = f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"
        return make.pod(row["name"], *size, requests={GPU: row["gpus"]}, labels=labels, **spec)

    def _submit(self, pod, seconds):
        """An owner's wait counts if its Reservation had the room for it, lent out or not."""
        name = pod["metadata"]["name"]
        self._seconds[name] = seconds
        heapq.heappush(self._ends, (self.now + PATIENCE, name, "waiting"))
        holds, asked = self.cluster.ledger.holds, self.attempt(pod).pod.requests
        owned = holds.rows_for(self.attempt(pod).view.owned)
        wanted = {key: n for key, n in asked.items() if key != PODS}
        if any(all(holds.left[key][row] >= n for key, n in wanted.items()) for row in owned):
            self._since[name] = self.now
        self.add(pod)
        if len(owned):  # So that the next owner is judged on what this one leaves.
            self.settle()

    def _advance(self, until):
        """Pods end in batches, but for evicted ones, which an owner may be waiting for."""
        for stop in (until - CAP, until):  # A booking gives its borrowers notice at the first.
            while self._ends and self._ends[0][0] <= stop:
                moment, name, state = heapq.heappop(self._ends)
                if ("Pod", name) in self.objects and (state != "waiting" or not self.node_of(name)):
                    self.delete("Pod", name)
                    if name in self._since:
                        self.owner_waits.append(moment - self._since.pop(name))
                if state == "evicted":
                    self.settle(max(moment - self.now, 0))
            self.settle(stop - self.now)

    def write(self, bind):
        super().write(bind)
        name = bind.pod.name
        self.edit("Pod", name, status={"phase": "Running", "startTime": timestamp(self.now)})
        heapq.heappush(self._ends, (self.now + self._seconds[name], name, "running"))
        if name in self._since:
            self.owner_waits.append(self.now - self._since.pop(name))

    def _evict(self, victim, longest_grace):
        super()._evict(victim, longest_grace)
        self.evictions += 1
        heapq.heappush(self._ends, (self.now + (longest_grace or GRACE), victim.name, "evicted"))

    def _show_diagnosis(self, uid):
        """Only nominations are stored. The rest would cost most of the time, and change nothing."""
        why = self.cluster.diagnoses.get(uid)
        if why and why.nominated != self.cluster.pending[uid].nominated_node:
            super()._show_diagnosis(uid)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.lending", description=__doc__)
    parser.add_argument("folder", type=Path, help="the trace's CSV files")
    parser.add_argument("--seed", type=int, default=1, help="picks the nodes and the owners")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    nodes = [
        make.node(
            row["sn"], f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi", room={GPU: row["gpu"]}
        )
        for row in trace.rows(options.folder / trace.NODES)[rng.randrange(NODE_SHARE) :: NODE_SHARE]
    ]
    pods = [
        row
        | {
            "gpus": int(row["num_gpu"]),
            "seconds": min(int(row["deletion_time"]) - int(row["scheduled_time"]), LONGEST),
            "is_owner": row["qos"] == "LS" and rng.random() < 0.05,
        }
        for row in trace.rows(options.folder / trace.PODS)
        if row["scheduled_time"]
    ]
    print(
        "| Lending and backfill | Reserved GPU-hours | Idle | Evictions | Owners | Longest wait |"
    )
    print("|---|---|---|---|---|---|")
    for shares in (False, True):
        run = Replay(nodes, pods, shares=shares).run()
        waits = run.owner_waits
        cells = [
            f"{run.reserved:,.0f}",
            f"{run.idle:,.0f}",
            run.evictions,
            len(waits),
            f"{max(waits):.0f} s",
        ]
        print(f"| {'on' if shares else 'off'} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
