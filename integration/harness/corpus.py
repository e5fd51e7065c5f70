"""Where the public test files are. They lie beside the project, and tests skip without them."""

from harness.server import REPOSITORY

CORPUS = REPOSITORY.parent / "shared" / "corpus"
