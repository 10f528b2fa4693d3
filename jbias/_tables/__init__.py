"""From a file or a DataFrame to a design matrix and group labels."""
