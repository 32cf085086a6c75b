"""What text means as a number, a date or a time, in a file or in a frame."""
