"""The console, the server's web page at /: its files, and the read-only routes that it calls."""
