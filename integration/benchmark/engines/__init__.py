"""One module per engine. Each has `load(job) -> Result`, and is imported only by the process that runs it."""
