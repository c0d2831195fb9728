"""Named and automatic checkpoints, and the checkpoints.md that mirrors them in a workspace."""
