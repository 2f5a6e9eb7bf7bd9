"""A pass joins a source, some numerics and perhaps a sink; a solver strings passes together."""
