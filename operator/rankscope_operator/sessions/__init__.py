"""The ProfileSession controller."""
