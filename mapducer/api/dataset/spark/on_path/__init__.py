"""Only `spark-submit` puts this folder on `sys.path`, which follows the driver to every rank."""
