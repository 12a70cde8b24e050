"""Deployment: exporting a trained net to a file, and serving it from there."""
