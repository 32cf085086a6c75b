"""Text files: bytes to blocks of lines, lines to cells, cells to columns."""
