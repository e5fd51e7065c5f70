"""Crashes an unmodified server, with or without the loss of unsynced writes, and checks what it promised."""
