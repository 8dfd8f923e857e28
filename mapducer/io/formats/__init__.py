"""File formats, one a file. Each imports its library only when a rank reads or writes."""
