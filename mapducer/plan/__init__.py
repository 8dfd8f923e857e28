"""What a job is, as a graph that the leader can build without loading numpy or Arrow."""
