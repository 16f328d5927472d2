"""Environment variables, atomic file writes, devices and timing. Nothing here knows about detection."""
