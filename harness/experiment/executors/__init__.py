"""Run jobs in local processes or on Slurm."""
