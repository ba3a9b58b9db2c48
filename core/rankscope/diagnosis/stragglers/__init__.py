"""The ranks that the others wait for."""
