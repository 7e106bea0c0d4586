"""One module per command. Each has `register(app)`, and imports heavy things only when it runs."""
