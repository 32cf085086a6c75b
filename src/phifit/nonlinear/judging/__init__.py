"""What a point is: a true optimum or not, its canonical form, and any swing between the rows."""
