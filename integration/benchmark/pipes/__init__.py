"""The benchmarks of pipes: latency, many small files, a large backlog, and idle pipes."""
