"""The operator's CA and its serving certificate."""
