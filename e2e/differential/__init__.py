"""Asks the real kube-scheduler and Berth's engine the same random questions."""
