"""What the residuals and the columns show of a fit."""
