"""Devices, and the array protocol that operators are written against."""

from netrt.devices.arrays import Array, Arrays

__all__ = ["Array", "Arrays"]
