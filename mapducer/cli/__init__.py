"""The `mapducer` program: one file a command."""
