"""Finds the largest of a job's batches: in a dataset, a stream or a plain list."""
