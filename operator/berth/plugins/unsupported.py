"""A pod that needs what Berth cannot judge waits and says so. It is never bound blindly."""

from collections.abc import Iterable

from berth.api.pod import Pod
from berth.ledger.view import View
from berth.plugins.protocols import Check, Plugin, Refusal

UNSUPPORTED = "UnsupportedFeature"


class Unsupported(Plugin):
    name = "Unsupported"
    reads = ("volumes", "device_claims")

    def pre_filter(self, pod: Pod, view: View) -> Iterable[Check]:
        for names, one, kind in (
            (pod.volumes, "volume", "persistent or attached volumes"),
            (pod.device_claims, "resource claim", "device claims"),
        ):
            if names:
                message = f'Berth cannot place pods with {kind} ({one} "{names[0]}")'
                mend = (
                    "leave it out of the template" if pod.stands_in else "use the default scheduler"
                )
                raise Refusal(f"{message}; {mend}.", UNSUPPORTED)
        return ()
