"""What `import pyspark` finds under `spark-submit`. It puts the stand-in in its own place."""

from mapducer.api.dataset.spark import modules

modules.install()
