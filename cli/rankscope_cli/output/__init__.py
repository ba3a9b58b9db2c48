"""What the commands print and open."""
