"""What opmem knows of outside libraries, one file for each."""
