"""From the search to the answer: constraints, other losses, all rows, rivals and profiles."""
