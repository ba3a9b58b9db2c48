"""Analyses trace files on this machine."""
