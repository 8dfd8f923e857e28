"""The `mapducer()` door: two functions, files in, one part per rank out."""
