"""Starting ranks, and starting them again: the supervisor, and its dealings with SLURM."""
