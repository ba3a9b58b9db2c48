"""Python stacks and torch's flight recorder: their formats, and whose code a thread is in."""
