"""Tables that lie in files."""
