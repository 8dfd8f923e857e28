"""The doors. Each only builds a plan for the engine."""
