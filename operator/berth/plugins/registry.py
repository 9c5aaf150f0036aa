"""The rules, in order. The first filter that a node fails gives the reason that users see."""

from berth.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from berth.plugins.image_locality import ImageLocality
from berth.plugins.node_affinity import NodeAffinity
from berth.plugins.node_name import NodeName
from berth.plugins.node_ports import NodePorts
from berth.plugins.node_unschedulable import NodeUnschedulable
from berth.plugins.pod_affinity import InterPodAffinity
from berth.plugins.protocols import Plugin
from berth.plugins.resources_fit import NodeResourcesFit
from berth.plugins.scheduling_gates import SchedulingGates
from berth.plugins.taint_toleration import TaintToleration
from berth.plugins.tightest_hold import TightestHold
from berth.plugins.topology_spread import PodTopologySpread
from berth.plugins.unsupported import Unsupported

BUILT_IN: tuple[type[Plugin], ...] = (
    SchedulingGates,
    Unsupported,
    NodeUnschedulable,
    NodeName,
    TaintToleration,
    NodeAffinity,
    NodePorts,
    NodeResourcesFit,
    PodTopologySpread,
    InterPodAffinity,
    NodeResourcesBalancedAllocation,
    ImageLocality,
    TightestHold,
)
