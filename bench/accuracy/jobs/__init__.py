"""Real training jobs on CPUs. Each process is one rank, and reads its fault from a file at every step."""
