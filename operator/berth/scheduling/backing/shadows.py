"""Which shadow claims should exist, and which do.

A hold's shadows last as long as it does, even while an owner's claim has the same devices. So there
is no moment, at a handover or when a consumer ends, at which another scheduler sees them free.
"""

from collections.abc import Callable, Collection

from berth.api.devices import MAX_DEVICES_PER_CLAIM, ResourceClaim
from berth.api.shadow import Shadow, shadow_owner
from berth.ledger.holds import Hold


class Shadows:
    def __init__(
        self, names: Collection[str], on_news: Callable[[str], None], *, enabled: bool
    ) -> None:
        self._names, self._on_news, self._enabled = names, on_news, enabled
        #: These two are by the claim's name.
        self.wanted: dict[str, Shadow] = {}
        self.present: dict[str, ResourceClaim] = {}
        #: By hold: why its shadows cannot be written.
        self.troubles: dict[str, str] = {}
        self._changed: set[str] = set()

    def take_changed(self) -> set[str]:
        changed, self._changed = self._changed, set()
        return changed

    def follow(self, before: Hold | None, hold: Hold | None) -> None:
        old, new = self._of(before), self._of(hold)
        if old != new:
            for shadow in old:
                del self.wanted[shadow.name]
                self.troubles.pop(shadow.hold, None)
            self.wanted |= {shadow.name: shadow for shadow in new}
            self._changed.update(shadow.name for shadow in old + new)

    def cover(self, hold: Hold) -> bool:
        claims = (self.present.get(shadow.name) for shadow in self._of(hold))
        return all(claim and claim.status.allocation for claim in claims)

    def takes(self, name: str, claim: ResourceClaim | None) -> bool:
        """Whether this claim of Berth's namespace, or the lack of it, is a shadow's news."""
        if claim and shadow_owner(claim) in self._names:
            self.present[name] = claim
        elif not self.present.pop(name, None):
            return False
        self._changed.add(name)
        if shadow := self.wanted.get(name):
            self.troubles.pop(shadow.hold, None)
            self._on_news(shadow.hold)
        return True

    def note(self, shadow: Shadow, why: str) -> None:
        if shadow.name in self.wanted and self.troubles.get(shadow.hold) != why:
            self.troubles[shadow.hold] = why
            self._on_news(shadow.hold)

    def _of(self, hold: Hold | None) -> list[Shadow]:
        if not (hold and hold.devices and self._enabled):
            return []
        # A slot whose spec cannot be read has a stand-in with no scheduler name.
        name, step = hold.stand_in.scheduler_name or next(iter(self._names)), MAX_DEVICES_PER_CLAIM
        starts = range(0, len(hold.devices), step) if name in self._names else ()
        return [Shadow(str(hold.key), hold.devices[at : at + step], name) for at in starts]
