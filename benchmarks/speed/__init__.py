"""Every speed target, measured: `python -m benchmarks.speed`. Linux only."""
