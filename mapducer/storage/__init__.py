"""Where records wait: columns, blocks, the memory budget, the spool and LMDB."""
