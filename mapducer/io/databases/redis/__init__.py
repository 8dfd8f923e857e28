"""Redis and Valkey as a source and a sink."""
