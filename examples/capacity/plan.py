"""How many more nodes does a submission need? Usage: python plan.py SNAPSHOT MANIFESTS NODE"""

import sys

from berth.snapshots import Fork, load, read_manifests

snapshot_file, manifests_file, node = sys.argv[1:]
fork, manifests = Fork(load(snapshot_file)), read_manifests(manifests_file)

count = fork.fewest_nodes(like=node, fits=lambda: fork.place(manifests).fits)
if count is None:
    sys.exit(f"More nodes like {node} would not help.")
fork.add_nodes(count, like=node)
for outcome in fork.place(manifests).workloads:
    print(f"With {count} more node(s), {outcome.name} goes on {', '.join(sorted(outcome.nodes))}")
