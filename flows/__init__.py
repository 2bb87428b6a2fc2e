"""The application: ingest, warehouse, plan, Prefect flows, report and command line."""

__version__ = "0.2.0"
