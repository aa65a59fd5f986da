"""What every step runs on: Spark jobs, and the job state."""
