"""The n × d matrix that a job reads: sources, views of them, and labels."""
