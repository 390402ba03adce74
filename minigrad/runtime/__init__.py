"""Runs sequences of kernel calls without Python.

command_buffer.py  a list of kernel calls, encoded as one array of words
dispatch_loop.py   the compiled loop that executes command buffers, step after step
thread_pool.py     the worker threads of kernels
parallel_map.py    independent Python calls on all cores
memory.py          addresses and aligned allocation
intrinsics.py      raw memory accesses, as Numba intrinsics
locks.py           locks that a forked process can use
"""
