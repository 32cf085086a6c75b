"""From text to a tree: named curves, inputs and parameters, and what is refused."""
