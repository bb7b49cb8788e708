"""Jupyter's kernel, which papermill and nbconvert start."""

WORKER_MODULES = {"ipykernel.kernelapp"}
