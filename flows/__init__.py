"""The application: ingest, warehouse, plan, Prefect flows, report and command line."""

__version__ = "0.1.0"
