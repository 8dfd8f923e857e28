"""The `Context` door: PySpark's RDD vocabulary on the one engine."""
