"""Facts that rules look up but that no plan changes, and that therefore do not fork."""

from berth.api.meta import OwnerReference
from berth.api.selectors import Selector
from berth.api.wire import Labels
from berth.ledger.tags import TagIndex, label_tags, selector_anchors

#: A controller's apiVersion, kind, namespace and name.
ControllerKey = tuple[str, str, str, str]


class Catalog:
    def __init__(self) -> None:
        #: Change it through `Ledger.set_namespace`, because counts depend on it.
        self.namespace_labels: dict[str, Labels] = {}
        self.controller_selectors: dict[ControllerKey, Selector] = {}
        self._services: dict[tuple[str, str], Selector] = {}
        self._service_index: TagIndex[tuple[str, str]] = TagIndex()

    def set_service(self, namespace: str, name: str, selector: Selector | None) -> None:
        """None removes it."""
        key, index = (namespace, name), self._service_index
        if self._services.pop(key, None):
            index.remove(key)
        if selector and selector.requirements:
            self._services[key] = selector
            index.add(key, index.narrowest(selector_anchors(selector, [namespace])))

    def siblings(
        self, namespace: str, labels: Labels, controller: OwnerReference | None
    ) -> Selector:
        """What the Services and the controller of such a pod all select; empty if it has none."""
        selector = Selector()
        if controller:
            key = (controller.api_version, controller.kind, namespace, controller.name)
            selector = self.controller_selectors.get(key, selector)
        if self._services:
            for service in self._service_index.find(label_tags(namespace, labels)):
                if self._services[service].matches(labels):
                    selector = selector.narrowed(self._services[service])
        return selector
