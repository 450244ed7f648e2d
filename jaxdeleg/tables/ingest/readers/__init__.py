"""A reader for each format, and the choice between them."""
