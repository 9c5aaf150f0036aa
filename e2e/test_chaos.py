"""Every feature at once, under faults and kills of the leader, judged by the auditor.

`BERTH_CHAOS_SECONDS` and `BERTH_CHAOS_KILLS` are both minimums. The seed, `BERTH_CHAOS_SEED`, fixes
what is done; the timing is the machine's. Run with `-s` to see the leader's memory.
"""

import json
import os
import time
from random import Random

import pytest

from e2e.harness.api import eventually
from e2e.harness.chaos import Pair, Workload
from e2e.harness.hindsight import broken_promises

SECONDS = float(os.environ.get("BERTH_CHAOS_SECONDS", 30))
KILLS = int(os.environ.get("BERTH_CHAOS_KILLS", 4))
SEED = os.environ.get("BERTH_CHAOS_SEED", "1")
STEPS_PER_ROUND, STEP_SECONDS = 12, 0.08


@pytest.mark.timeout(300 + 2 * SECONDS + 30 * KILLS)
def test_chaos(cluster, tmp_path):
    cluster.expects_tracebacks = True  # kopf logs one when its watch fails.
    workload = Workload(cluster, Random(f"workload {SEED}"))
    # With no kills to make, no fault should depose the leader either: its memory is of interest.
    lease = "3s" if KILLS else "60s"
    pair = Pair(
        cluster, Random(f"faults {SEED}"), f"--lease-duration={lease}", "--watch-timeout=3s"
    )
    began, kills, reports = time.monotonic(), 0, 0
    while (elapsed := time.monotonic() - began) < SECONDS or kills < KILLS:
        pair.change_faults()
        for _ in range(STEPS_PER_ROUND):
            workload.step()
            time.sleep(STEP_SECONDS)
        pair.refill()
        if not (leader := pair.leader()):
            continue
        if elapsed >= reports * max(SECONDS / 30, 10):
            reports += 1
            memory = leader.metric("process_resident_memory_bytes") / 2**20
            bound = leader.metric("scheduler_schedule_attempts_total", result="scheduled")
            print(f"{elapsed:5.0f} s, {kills} kills; leader: {memory:.1f} MiB, {bound:.0f} binds")
        if kills < KILLS and elapsed >= SECONDS * (kills + 0.5) / KILLS:
            workload.step()  # So that the kill falls among writes.
            pair.kill(leader, meanwhile=workload.replace_a_node)
            kills += 1
            pair.refill()

    pair.heal()
    eventually(lambda: pair.refill() or pair.leader())

    def comes_to_rest():
        assert broken_promises(*cluster.recorder.history(), at_rest=True) == []
        return True

    try:
        history = cluster.recorder.history()
        faults = broken_promises(*history, at_rest=False)
        if faults:
            (kept := tmp_path / "history.json").write_text(json.dumps(history))
            pytest.fail(f"{faults}; the history is in {kept}")
        eventually(comes_to_rest, interval=1)
        assert cluster.bound()
    finally:
        cluster.recorder.close()
        workload.clear()
        eventually(lambda: not (cluster.pods() or cluster.placeholders()))
        cluster.start_recording()
    ours = [line for line in cluster.berth_log().splitlines() if '"logger": "kopf' not in line]
    assert [line for line in ours if "Traceback" in line] == []
