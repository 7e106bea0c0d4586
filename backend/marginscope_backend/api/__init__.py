"""The REST API and the dashboard's files."""
