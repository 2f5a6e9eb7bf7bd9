"""The three ways to the components, each a series of passes, and the choice among them."""
