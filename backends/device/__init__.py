"""What makes a whole back end of a plug-in, which only runs kernels and copies.

Note [Devices]
A plug-in's arrays, called *native* here, need have no strides and no views. Each is a buffer whose
elements lie in C order, and a `DeviceArray` is a `Place` in one. Views, flags and memory order are
worked out on the host by NumPy itself, so a program aliases on any device just as it does there.
"""
