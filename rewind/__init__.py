"""Checkpoints, rewinds, summaries and workspace snapshots."""
