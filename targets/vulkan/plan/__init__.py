"""A compiled model as data, and its way from a lowered module to a device.

reader, host_code and scope read the plan off the module, and are the only parts that need TVM.
steps defines it, and file stores it. For one set of inputs, trace unrolls it, arena places its
tensors, and executor records and replays it.
"""
