"""`berth capacity` and `berth genpod`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import BadParameter, Option

from berth.cli.loading import load_snapshot
from berth.cli.options import (
    ConfigFile,
    Context,
    FromFile,
    Kubeconfig,
    Namespace,
    Output,
    OutputFormat,
)
from berth.cli.printing import DOES_NOT_FIT, print_data, print_lines, remark


def capacity(
    podspec: Annotated[
        Path | None,
        Option(
            "--podspec",
            "-f",
            metavar="FILE",
            help="A Pod to count copies of, or workloads to fit together. - is standard input.",
        ),
    ] = None,
    max_limit: Annotated[int, Option(min=0, help="Stop at this many copies; 0 is no limit.")] = 0,
    exclude_nodes: Annotated[
        list[str] | None, Option(metavar="NODE,...", help="Place nothing there; repeatable.")
    ] = None,
    add_nodes: Annotated[
        int | None, Option(min=0, max=5000, metavar="N", help="Add this many nodes first.")
    ] = None,
    like: Annotated[
        str, Option(metavar="NODE", help="The node to copy. Alone: find the fewest that would do.")
    ] = "",
    without_nodes: Annotated[
        str, Option(metavar="SELECTOR", help="Take these away, and place their pods elsewhere.")
    ] = "",
    preempt: Annotated[bool, Option("--preempt", help="Evict as Berth would; say whom.")] = False,
    at: Annotated[
        str, Option(metavar="TIME", help="Look ahead to then: 2030-01-31T09:00:00Z, or +90m.")
    ] = "",
    default_config: Annotated[
        Path | None, Option(metavar="FILE", help="A KubeSchedulerConfiguration to follow.")
    ] = None,
    verbose: Annotated[bool, Option("--verbose", help="Say where, and why no more.")] = False,
    namespace: Namespace = "default",
    output: OutputFormat = Output.TEXT,
    from_file: FromFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
) -> None:
    """How many copies of a pod fit, or whether workloads fit together (exit status 3 if not)."""
    if not (podspec or without_nodes):
        raise BadParameter("give it, or --without-nodes", param_hint="--podspec")
    if add_nodes is not None and not like:
        raise BadParameter("say which node to copy with --like NODE", param_hint="--add-nodes")
    if str(podspec) == str(from_file) == "-":
        raise BadParameter("only one file can be standard input", param_hint="--from")
    if str(podspec).startswith(("http:/", "https:/")):
        raise BadParameter("pipe it in: curl URL | berth capacity -f -", param_hint="--podspec")
    from berth.cli import capacity_report
    from berth.planning.fork import Fork
    from berth.planning.kube_scheduler_config import with_kube_scheduler_config
    from berth.planning.manifests import read_submission
    from berth.planning.question import Question, answer
    from berth.snapshots import read_manifests

    manifests = read_manifests(podspec) if podspec else []
    submission = read_submission(manifests, namespace) if podspec else None
    if max_limit and not (submission and submission.is_one_pod):
        raise BadParameter("it is for counting copies of one Pod", param_hint="--max-limit")
    if submission and submission.passed_over:
        remark(f"passed over: {', '.join(dict.fromkeys(submission.passed_over))}")
    snapshot = load_snapshot(from_file, kubeconfig, context, config)
    if default_config:
        documents = read_manifests(default_config)
        snapshot.config, ignored = with_kube_scheduler_config(snapshot.config, documents)
        if ignored:
            remark(f"--default-config: cannot honour {'; '.join(ignored)}")
    fork = Fork(snapshot, _moment(at, snapshot.taken_at) if at else None)
    for name in fork.unmet_bookings:
        remark(f"the booking {name} is due by then, and would find no room")
    fork.exclude_nodes(name for each in exclude_nodes or () for name in each.split(",") if name)
    found = answer(fork, Question(submission, max_limit, preempt, like, add_nodes, without_nodes))
    for warning in found.warnings:
        remark(warning)
    if output is Output.TEXT:
        print_lines(capacity_report.lines(found, verbose=verbose))
    else:
        print_data(capacity_report.data(found, manifests), output)
    if not found.fits:
        raise typer.Exit(DOES_NOT_FIT)


def _moment(text: str, now: float) -> float:
    from berth.api.duration import parse_duration
    from berth.api.meta import parse_timestamp
    from berth.api.schema import Timestamp
    from berth.api.wire import adapter

    try:
        if text.startswith("+"):
            return now + parse_duration(text[1:])
        moment = parse_timestamp(adapter(Timestamp).validate_python(text))
    except ValueError as error:
        raise BadParameter(
            "write it as in 2030-01-31T09:00:00Z or +90m", param_hint="--at"
        ) from error
    if moment < now:
        raise BadParameter("that time is past", param_hint="--at")
    return moment


def genpod(
    namespace: Namespace = "default",
    output: Annotated[Literal["yaml", "json"], Option("--output", "-o")] = "yaml",
    verbose: Annotated[bool, Option("--verbose", hidden=True)] = False,  # Old scripts pass it.
    from_file: FromFile = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    config: ConfigFile = None,
) -> None:
    """Print the largest pod that a namespace allows, for use as --podspec."""
    from berth.planning.largest_pod import largest_pod

    snapshot = load_snapshot(from_file, kubeconfig, context, config)
    print_data(largest_pod(snapshot, namespace), Output(output))
