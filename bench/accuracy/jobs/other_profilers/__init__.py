"""Workloads for the profilers beside PyTorch's own, with the faults of the tuning set."""
