"""Tracing: from one call of a function to a program, its guards and its effects. Start at session.py.

what the function computes    ops on proxies (proxy.py) append instructions (trace.py); for large values only the
                              shape and dtype are inferred (abstract_eval.py)
what it depends on            its captured state (captured_state.py) must be pure (purity.py, monitor.py); it is
                              copied (snapshot.py), and later calls are compared with the copy (guards.py);
                              tensors become inputs (tensor_inputs.py)
what it changes               its side effects (effects.py), which each replay repeats; these include its calls of
                              `print` (interception.py) and the graph of its results (partition.py)
"""
