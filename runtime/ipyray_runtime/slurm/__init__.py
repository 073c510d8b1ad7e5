"""A cluster as one Slurm job. `launcher` runs beside the notebook, `program` on the login node,
and `job` on the compute nodes."""
