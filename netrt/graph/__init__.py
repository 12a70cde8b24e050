"""Building nets: blobs, scopes, operators as methods, gradients and rewrites."""
