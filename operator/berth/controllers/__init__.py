"""The live operator: the kopf process, the scheduling loop, and a reconciler for each CRD."""
