"""How far a kernel fit can be trusted: its held-out errors, its bands and its outliers."""
