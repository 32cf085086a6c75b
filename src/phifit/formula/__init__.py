"""Formula text to terms to learnt state. No code is ever evaluated."""
