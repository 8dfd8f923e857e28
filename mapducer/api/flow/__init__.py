"""The `mapducer flow` door: MySQL or Redis in, MySQL or Redis out, from one JSON file."""
