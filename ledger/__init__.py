"""Sessions, their events and the logs they come from."""
