"""Questions asked of a copy of the cluster: capacity, explain, status. Start at `fork.py`."""
