"""Integer arithmetic, with no I/O, from costs and chunks to block, task and round sizes."""
