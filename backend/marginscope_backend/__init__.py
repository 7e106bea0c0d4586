"""The server: storage and the REST API. It never imports torch."""
