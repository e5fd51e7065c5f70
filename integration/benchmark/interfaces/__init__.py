"""Every way in and out of Moulin, each against a peer. A part is a function that yields rows of the table."""
