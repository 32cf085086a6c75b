"""One method a file: blocks in, one frozen estimate out."""
