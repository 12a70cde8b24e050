"""Checks for operators and nets: `gradient_checker`, `hypothesis_test_util` and `laws`.

The last two need hypothesis, which the extra `testing` installs.
"""
