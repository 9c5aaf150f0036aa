"""The plugins of one scheduler name, configured and sorted by what they do."""

from collections.abc import Callable, Hashable
from operator import attrgetter

from pydantic import ValidationError

from berth.api.config import PluginSettings, ProfileSettings
from berth.api.pod import Pod
from berth.api.wire import describe
from berth.errors import BerthError
from berth.plugins.protocols import Filter, Gate, HoldFilter, HoldScorer, Plugin, PreFilter, Scorer
from berth.plugins.registry import BUILT_IN


class Profile:
    def __init__(self, settings: ProfileSettings) -> None:
        self.name = settings.scheduler_name
        weights = _load(settings)
        plugins = list(weights)
        self.gates = [each for each in plugins if isinstance(each, Gate)]
        self.filters = [
            *((each, each.pre_filter) for each in plugins if isinstance(each, PreFilter)),
            *((each, each.filter) for each in plugins if isinstance(each, Filter)),
        ]
        self.hold_filters = [each for each in plugins if isinstance(each, HoldFilter)]
        self.scorers = [
            (each, weights[each]) for each in plugins if isinstance(each, Scorer) and weights[each]
        ]
        self.hold_scorers = [
            (each, weights[each])
            for each in plugins
            if isinstance(each, HoldScorer) and weights[each]
        ]
        # The engine itself reads these, to match owners and to explain a failure.
        fields = {"namespace", "labels", "priority", "may_preempt"}
        fields.update(*(each.reads for each in plugins))
        #: All that placement knows of a pod. Pods of one shape get one answer from one ledger.
        self.shape: Callable[[Pod], Hashable] = attrgetter(*sorted(fields))


def _load(settings: ProfileSettings) -> dict[Plugin, int]:
    """Return each enabled plugin with its weight."""
    known = {kind.name: kind for kind in BUILT_IN}
    where = f"in the profile {settings.scheduler_name}"
    for name in sorted(settings.plugins.keys() - known.keys()):
        raise BerthError(f"there is no plugin {name} ({where}); choose from {', '.join(known)}")
    weights = {}
    for name, kind in known.items():
        chosen = settings.plugins.get(name, PluginSettings())
        if not chosen.enabled:
            continue
        try:
            plugin = kind(kind.Args.model_validate(chosen.args))
        except ValidationError as error:
            raise BerthError(f"the args of {name} {where} are wrong: {describe(error)}") from error
        weights[plugin] = kind.default_weight if chosen.weight is None else chosen.weight
    return weights
