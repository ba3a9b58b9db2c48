"""The role of each process, and what each role spends its time on. No I/O."""
