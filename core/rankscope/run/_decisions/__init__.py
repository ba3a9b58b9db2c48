"""A run as values in and values out: who takes part, when to give up on a pod, and what to report. No I/O."""
