"""Berth: a Kubernetes scheduler that can promise room."""
