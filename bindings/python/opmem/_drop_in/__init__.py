"""What code written for torch.profiler uses beyond opmem's own interface."""
