"""What a fit returns, and the model file."""
