"""The cases of the speed table, a module for each area. Importing one must not import a peer."""
