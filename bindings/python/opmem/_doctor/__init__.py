"""`opmem doctor`, which runs this folder as a program."""
