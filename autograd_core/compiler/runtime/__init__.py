"""The generated function that replays a program.

wrapper_codegen.py generates it, starting with the guards from guard_codegen.py. It calls the functions in helpers.py,
and executable.py times it.
"""
