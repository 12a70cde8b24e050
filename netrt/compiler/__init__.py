"""The compiler: array code is traced into a graph, improved by passes, and emitted as native code.

It knows arrays and loops, and nothing of nets or operators. docs/compiler.md follows one loop
through it.
"""
