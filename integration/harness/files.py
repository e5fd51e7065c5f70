"""Delivering files as a careful producer does."""

from pathlib import Path


def drop_file(path: Path, content: str | bytes) -> Path:
    """Writes under a hidden name and renames into place, so that a watcher only ever sees the whole file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    hidden = path.with_name(f".{path.name}.tmp")
    hidden.write_bytes(content.encode() if isinstance(content, str) else content)
    return hidden.rename(path)
