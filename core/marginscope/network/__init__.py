"""A torch model as a chain of operators, and their norms."""
