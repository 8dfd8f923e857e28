"""MySQL and Redis as sources and sinks of (key, value) rows."""
