"""Who takes part in a run, when to give up on a pod, and what to report. No I/O, and the time is passed in."""
