"""Summaries of traces, made in a child process."""
