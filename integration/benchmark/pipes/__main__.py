"""Measures pipes: latency, memory with a large backlog, and the cost of idle pipes."""

from benchmark.pipes import footprint, latency
from benchmark.pipes.parts import run_parts

PARTS = {
    "latency": latency.report,
    "backlog": footprint.report_backlog,
    "idle": footprint.report_idle,
}

if __name__ == "__main__":
    run_parts("bench-pipes", __doc__, PARTS)
