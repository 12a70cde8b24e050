"""The property-based checks behind `netrt.testing.laws`."""
