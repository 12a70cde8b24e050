"""Checks for operators and nets: `gradient_checker`, and `hypothesis_test_util`.

Only the second needs hypothesis, which the extra `testing` installs.
"""

__all__: list[str] = []
