"""Times loading the same files into Moulin and its peers. `scripts/bench` runs it."""
