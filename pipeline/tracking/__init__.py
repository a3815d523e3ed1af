"""The only importer of MLflow: writes runs, and reads them for the dashboard."""
