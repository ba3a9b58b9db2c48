"""The job's ledger, against the job's own clocks."""
