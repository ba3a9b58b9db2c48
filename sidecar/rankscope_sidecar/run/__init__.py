"""Carrying out one plan, and resuming it after a crash."""
