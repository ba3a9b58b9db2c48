"""ProfileWatch against its targets. docs/performance.md has the method."""
