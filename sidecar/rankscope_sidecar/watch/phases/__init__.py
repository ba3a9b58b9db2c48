"""From the probes' stack samples to the phases of the job, and to the lines at which its steps are spent. No I/O."""
