"""The ways in which rows reach a pipe, behind one interface, for the shared suite and the drill."""

from harness.sources.source import Batch, Source

__all__ = ["Batch", "Source"]
