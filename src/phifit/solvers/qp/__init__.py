"""The small linear and quadratic programs to which fits reduce."""
