"""One module for each verb. Its `plan` checks and sizes the job, and returns a `Plan` to run."""
