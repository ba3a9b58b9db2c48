"""ProfileWatch against its targets."""
