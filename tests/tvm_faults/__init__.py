"""Each test asserts that a fault of TVM is still there, and so fails once TVM is fixed.

Its docstring names the workaround that can then go, together with the test. Only stock TVM is used here.
"""
