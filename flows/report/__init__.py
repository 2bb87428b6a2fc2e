"""The report: one HTML file, made from one version of the warehouse's views and from nothing else."""
