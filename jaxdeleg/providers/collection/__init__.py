"""`jaxdeleg collect`: from questions and endpoints to a table of answers."""
