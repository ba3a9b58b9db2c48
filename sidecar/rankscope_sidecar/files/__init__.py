"""The folders that the sidecar shares with trainers."""
