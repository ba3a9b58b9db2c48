"""What gpuMetrics measured, and what it says about the GPUs and the network. No I/O."""
