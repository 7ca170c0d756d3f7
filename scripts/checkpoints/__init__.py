"""Writes checkpoints with seeded weights, each with its family's own library."""
