"""What the speed benchmarks share: workloads, models, processes, load, timing and results."""
