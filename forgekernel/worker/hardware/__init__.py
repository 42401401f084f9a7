"""Query and control the CPU, the GPU, its driver and its profiling tools. Only `devices` imports torch."""
