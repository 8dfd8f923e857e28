"""The `mapducer stream` door: any program as mapper or reducer."""
