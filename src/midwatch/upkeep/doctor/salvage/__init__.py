"""Saving the rows of a damaged SQLite file, from its bytes: https://sqlite.org/fileformat2.html

SQLite itself never opens that file. It stops at the first bad page, and cannot say what it missed.
"""
