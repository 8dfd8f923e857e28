"""Moving records to their keys: hashing, the exchange, grouping, sorting, aggregating and joining."""
