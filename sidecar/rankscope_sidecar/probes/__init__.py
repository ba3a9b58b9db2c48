"""The sidecar's side of the channel to the probes, which run in the trainers."""
