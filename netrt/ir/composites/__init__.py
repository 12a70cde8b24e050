"""Functions of several primitives, as array code that every front end shares."""
