"""Kernels of the kinds that people write, one to a file. Each file also has a function that launches its kernel.

The default tile sizes suit an H100. A GPU with less shared memory needs smaller ones, which the functions take as
keywords. docs/gallery.md describes each kernel.
"""
