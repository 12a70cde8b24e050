"""The `netrt` command.

`main` declares it. `show` reports on an `outline`, which `diagram`, `layout` and `svg` draw.
"""
