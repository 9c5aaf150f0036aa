"""A gang is never left below its minimum by Berth's doing."""

from e2e.auditor.evictions import is_victim
from e2e.auditor.reading import name_of
from e2e.auditor.world import group_of


class GangWatch:
    def __init__(self, world):
        self._world = world
        #: Those that have had their minimum, and have since lost no member to Berth.
        self._whole = set()
        for group in world.members:
            self._update(group)

    def judge_bind(self, pod):
        """Call before the bind is applied."""
        group = group_of(pod)
        if group is None or self._have(group):
            return
        stored = self._world.groups.get(group)
        if stored is None:
            yield f"{name_of(pod)} was bound with no PodGroup"
        elif self._least(group) > 1:
            record = stored["metadata"].get("annotations", {}).get("berth.dev/record", "")
            if stored.get("status", {}).get("phase") != "Binding" and "bindingSince" not in record:
                yield f"{name_of(pod)} was bound before its PodGroup said Binding"
            if len(self._world.members[group]) < self._least(group):
                yield f"{name_of(pod)} was bound before its gang was complete"

    def note(self, manifest):
        """Call after each change is applied."""
        if manifest["kind"] == "Pod" and (group := group_of(manifest)):
            if is_victim(manifest, "berth"):
                self._whole.discard(group)
            self._update(group)

    def judge_at_rest(self):
        for group, members in self._world.members.items():
            have, least = self._have(group), self._least(group)
            # A member that nothing would recreate is not deleted, even to undo a gang.
            undoable = [
                p for p in members.values() if _runs(p) and p["metadata"].get("ownerReferences")
            ]
            if undoable and have < least and group not in self._whole:
                yield f"the gang {group[1]}/{group[2]} is left with {have} of its {least} members"

    def _update(self, group):
        if self._have(group) >= self._least(group):
            self._whole.add(group)
        elif not self._have(group):
            self._whole.discard(group)

    def _least(self, group):
        return (self._world.groups.get(group) or {"spec": {}})["spec"].get("minMember", 1)

    def _have(self, group):
        members = self._world.members[group].values()
        return sum(_runs(pod) or pod["status"].get("phase") == "Succeeded" for pod in members)


def _runs(pod):
    return (
        "nodeName" in pod["spec"]
        and "deletionTimestamp" not in pod["metadata"]
        and pod["status"].get("phase") not in ("Succeeded", "Failed")
    )
