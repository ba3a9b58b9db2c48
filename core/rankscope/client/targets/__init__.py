"""From what a user types to the workloads and pods that it means."""
