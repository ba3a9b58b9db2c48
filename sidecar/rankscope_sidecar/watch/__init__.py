"""What the sidecar remembers of its trainers, and tells a watch."""
