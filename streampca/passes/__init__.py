"""Each pass joins a source, some numerics and perhaps a sink; each solver strings passes together."""
