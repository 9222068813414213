"""The console at /: its files, and the routes that only its page calls. All of them only read."""
