"""Berth beside kube-scheduler and the API server's own limit. Run with `make bench`."""
