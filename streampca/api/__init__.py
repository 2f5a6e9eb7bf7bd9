"""The verbs, and the values that they take and return."""
