"""Finding the answer in a reply, and telling which answers are the same."""
