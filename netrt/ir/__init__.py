"""The program representation, which every front end makes and every back end reads.

`graph` has the nodes, `primitives` the table of what a node can be, and `tracing` turns array code
into a `Program`. docs/compiler.md describes them. Nothing here is public.
"""
