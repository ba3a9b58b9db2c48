"""From a run, or from loose traces, to a verdict and a report. The controller and `analyze` share all of it."""
