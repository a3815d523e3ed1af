"""The native loops, as Numba source. Only `pipeline.samplers.native` imports them, and only to compile them.

They work on raw pointers into memory that Python owns: no allocation, no reference counts, no exceptions.
"""
