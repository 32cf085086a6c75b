"""What is minimised: losses, penalties and constraints."""
