"""What a job does only in its later steps, and how a trial gets there."""
