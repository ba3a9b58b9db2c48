"""Gets a run out of its bucket, into a folder that other tools can open."""
