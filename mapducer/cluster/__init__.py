"""Ranks and how they talk: MPI or local kids, failure and signals."""
