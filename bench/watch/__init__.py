"""ProfileWatch against its targets. docs/watch-figures.md has the method."""
