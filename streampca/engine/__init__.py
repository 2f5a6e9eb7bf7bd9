"""Planning a job and running it: passes in rounds, on threads or a cluster, with checkpoints."""
