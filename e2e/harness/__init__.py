"""Drives a real cluster from outside, for the end-to-end tests and the benchmarks."""
