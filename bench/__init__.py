"""Benchmarks. Each module runs alone, as `python -m bench.NAME`; docs/evidence/performance.md has the figures."""
