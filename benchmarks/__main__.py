"""Prints a Markdown table. With several runs, each row is the run with the median rate."""

import argparse
import sys
from pathlib import Path

from benchmarks import packing, trace, workloads
from benchmarks.chart import chart
from benchmarks.large import print_large_start
from benchmarks.latency import print_latencies
from benchmarks.measure import BERTH, LIMIT, PEER, measure

_COLUMNS = (
    *("Workload", "Scheduler", "Bound", "Binds/s", "Ratio"),
    *("First bind", "Last answer", "Last event", "Events", "CPU", "Peak MiB"),
)


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="WORKLOAD", help=", ".join(workloads.SYNTHETIC))
    parser.add_argument("--alibaba", type=Path, metavar="FOLDER", help="the trace's CSV files")
    parser.add_argument("--scale", type=float, default=1, help="of the synthetic workloads")
    parser.add_argument("--latency", action="store_true", help="time single pods instead")
    parser.add_argument("--large", action="store_true", help="time a start on 100,000 pods instead")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios as SVG too")
    parser.add_argument("--sole-scheduler", action="store_true", help="give Berth that flag")
    parser.add_argument("--runs", type=int, default=1)
    group = parser.add_argument_group("packing", f"The workloads are {', '.join(packing.MIXES)}.")
    group.add_argument("--packing", type=Path, metavar="FOLDER", help="count idle GPUs instead")
    group.add_argument("--seeds", type=int, nargs="+", default=packing.SEEDS, metavar="SEED")
    group.add_argument("--quick", action="store_true", help="Berth's engine plays kube-scheduler")
    options = parser.parse_args()
    known = packing.MIXES if options.packing else workloads.SYNTHETIC
    for name in set(options.names) - known.keys():
        parser.error(f"there is no workload {name}")
    if folder := options.packing or options.alibaba:
        try:
            nodes, shapes = trace.read(folder)
        except OSError as error:
            parser.error(f"cannot read {error.filename}: {error.strerror}")

    if options.packing:
        mixes = options.names or packing.MIXES
        for row in packing.table(nodes, shapes, mixes, options.seeds, is_quick=options.quick):
            _print_row(row)
        return
    if options.latency:
        print_latencies(options.scale)
        return
    if options.large:
        print_large_start(options.scale)
        return

    names = options.names or ([] if options.alibaba else workloads.SYNTHETIC)
    chosen = {name: workloads.SYNTHETIC[name](options.scale) for name in names}
    if options.alibaba:
        chosen["alibaba"] = workloads.alibaba(nodes, shapes)

    _print_row(_COLUMNS)
    _print_row(["---"] * len(_COLUMNS))
    ratios = {
        name: _compare(name, workload, options.runs, options.sole_scheduler)
        for name, workload in chosen.items()
    }
    if options.chart:
        options.chart.write_text(chart(ratios), encoding="utf-8")


def _compare(name, workload, runs, is_sole):
    results = {BERTH: [], PEER: []} | ({LIMIT: []} if workload.shows_limit else {})
    for run in range(runs):  # In turns, so that a change in the machine's mood hits all alike.
        for contender, found in results.items():
            placements = results[PEER][-1].placements if contender == LIMIT else None
            found.append(result := measure(workload, contender, placements, is_sole=is_sole))
            progress = f"{name}, run {run + 1}, {contender}: {result.rate:.0f}/s, audit clean"
            if workload.owners and contender != LIMIT:
                wait = result.owner_wait
                progress += (
                    f"; the owner was bound in {wait:.3f} s" if wait else "; no room for the owner"
                )
            print(progress, file=sys.stderr)
    medians = {
        who: sorted(found, key=lambda r: r.rate)[runs // 2] for who, found in results.items()
    }
    for contender, result in medians.items():
        cells = [name, contender, f"{len(result.placements):,}", f"{result.rate:,.0f}"]
        cells.append(f"{result.rate / medians[PEER].rate:.1f}x")
        if contender != LIMIT:
            times = (result.first_bind, result.last_answer, result.last_event)
            cells += [f"{seconds:.1f} s" for seconds in times]
            cells += [f"{result.events:,}", f"{result.cpu_seconds:.1f} s", f"{result.peak_mib:.0f}"]
        _print_row(cells + [""] * (len(_COLUMNS) - len(cells)))
    return medians[BERTH].rate / medians[PEER].rate


def _print_row(cells):
    print(f"| {' | '.join(cells)} |", flush=True)


main()
