"""The global search for least squares, from draws that follow the equation's structure."""
