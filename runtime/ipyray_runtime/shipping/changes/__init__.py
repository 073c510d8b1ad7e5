"""What a cell changed in place, and the patches that repeat it in the notebook."""
