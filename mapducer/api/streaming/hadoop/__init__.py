"""The `mapducer hadoop` door: Hadoop streaming's command line, on the graph of `mapducer stream`."""
