"""The passes: each takes data through the steps into a sum, and says what that costs."""
