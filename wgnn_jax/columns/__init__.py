"""The columns of a DataFrame as numbers, and numbers back into its holes."""
