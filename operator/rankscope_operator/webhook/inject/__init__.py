"""How a pod is prepared for each profiler. No I/O."""
