"""The `spark-submit` door: a stand-in for the `pyspark` package, built on `Context`."""
