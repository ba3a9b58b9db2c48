"""From a profiler's trace to its summary. readers/ has the formats."""
