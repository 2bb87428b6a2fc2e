"""Updates as Prefect flow runs: the flow, its tasks, and what their records may hold."""
