"""The application: ingest, warehouse, plan, Prefect flows, report and command line."""
