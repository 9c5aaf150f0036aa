"""Derives the status of either kind of PodGroup from the books."""

from berth.api.meta import timestamp
from berth.api.pod_group import (
    CommunityStatus,
    GroupPhase,
    PodGroupManifest,
    PodGroupStatus,
    Record,
)
from berth.scheduling.claims import WAITING_FOR_VOLUMES
from berth.scheduling.conditions import Verdict, conditions
from berth.scheduling.gangs.book import Gangs
from berth.scheduling.gangs.gang import Gang
from berth.scheduling.gangs.placing import INCOMPLETE


def record_of(gang: Gang) -> Record:
    since = gang.binding_since
    return Record(
        binding_since=None if since is None else timestamp(since),
        held=[room.written() for room in gang.rooms if room.until < float("inf")],
    )


def group_status(book: Gangs, gang: Gang, now: float) -> PodGroupStatus:
    manifest = gang.manifest
    assert isinstance(manifest, PodGroupManifest)
    alive, phase = len(gang.alive(book.promises.doomed)), _phase(gang)
    stored = manifest.status.conditions if manifest.status else []
    return PodGroupStatus(
        **dict(record_of(gang)),
        phase=phase,
        waiting_since=None if gang.waiting_since is None else timestamp(gang.waiting_since),
        pending=len(gang.pending),
        bound=alive,
        succeeded=len(gang.succeeded),
        failed=len(gang.failed),
        conditions=conditions({"Scheduled": verdict(book, gang)}, stored, manifest.metadata, now),
    )


def _phase(gang: Gang) -> GroupPhase:
    if gang.timed_out:
        return GroupPhase.TIMEOUT
    if gang.binding_since is not None:
        return GroupPhase.BINDING
    if not gang.pending and not gang.bound:
        if gang.done() >= gang.min_member:
            return GroupPhase.FINISHED
        if gang.failed:
            return GroupPhase.FAILED
    return GroupPhase.SCHEDULED if gang.established else GroupPhase.PENDING


def verdict(book: Gangs, gang: Gang) -> Verdict:
    least, phase = gang.min_member, _phase(gang)
    have = len(gang.alive(book.promises.doomed)) + gang.done()
    if phase is GroupPhase.TIMEOUT:
        return Verdict(False, "Timeout", "It was not placed in time; create it again to retry")
    if have >= least:
        return Verdict(True, "Scheduled", f"At least {least} member(s) have been bound")
    if phase is GroupPhase.FAILED:
        return Verdict(False, "Failed", "Members have failed, and none is left or waiting")
    diagnosis = gang.diagnosis if book.waiting(gang) else None
    if diagnosis and diagnosis.reason != INCOMPLETE:
        partly = f"{have} of {least} members are bound. " if have else ""
        return Verdict(False, diagnosis.reason, partly + diagnosis.summary)
    if gang.awaits_volumes:
        return Verdict(False, WAITING_FOR_VOLUMES, "The members fit, and wait for their volumes")
    if phase is GroupPhase.BINDING:
        return Verdict(False, "Binding", "The members fit, and are being bound")
    exist = have + len(book.waiting(gang)) + len(book.assumed(gang))
    if exist >= least:
        return Verdict(False, "Pending", "The members are waiting for their turn")
    return Verdict(False, INCOMPLETE, f"{exist} of {least} members exist and are not gated")


def community_status(gang: Gang, stored: CommunityStatus) -> CommunityStatus:
    """The phases of scheduler-plugins. `Finished` and `Failed` are final, but only as reports."""
    if stored.phase in ("Finished", "Failed"):
        return stored
    members = [
        *gang.pending.values(),
        *gang.bound.values(),
        *gang.succeeded.values(),
        *gang.failed.values(),
    ]
    running = sum(pod.running for pod in gang.bound.values())
    succeeded, failed, least = len(gang.succeeded), len(gang.failed), gang.min_member
    if len(members) < least:
        phase = "Pending"
    elif succeeded >= least:
        phase = "Finished"
    elif failed and failed + running + succeeded >= least:
        phase = "Failed"
    else:
        phase = "Running" if running + succeeded >= least else "Scheduling"
    owners = members[0].owner_references if len(members) >= least else ()
    occupied_by = ",".join(sorted(f"{gang.key.namespace}/{owner.name}" for owner in owners))
    return CommunityStatus(phase, stored.occupied_by or occupied_by, running, succeeded, failed)
