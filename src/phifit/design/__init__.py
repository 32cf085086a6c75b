"""What turns a chunk of inputs into columns of Φ."""
