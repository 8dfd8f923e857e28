"""The runner: stages, tasks and attempts, checkpoints, progress and reports."""
