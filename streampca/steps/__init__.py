"""What happens to the values before PCA sees them: one module for each step."""
