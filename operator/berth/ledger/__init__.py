"""The one snapshot of the cluster: nodes, pods and holds, with the indexes that rules read."""
