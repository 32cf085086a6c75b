"""Categories with any number of levels, whose effects are eliminated and never become columns."""
