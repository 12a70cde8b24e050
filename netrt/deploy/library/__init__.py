"""A model as a C library that needs nothing."""
