"""The ProfileSchedule controller and its decisions."""
