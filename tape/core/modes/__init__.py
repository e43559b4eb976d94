"""Other ways to run an op: unrecorded, with tangents, on a batch, on symbols, on a device.

pauses       blocks that recorders do not see
forward      tangents, carried beside values
tangents     an op's tangent, from its kind
batched      a batch that passes for one value
symbols      an array with no values yet, for `function` to trace
placement    which operands move to another device
inspection   a look at each op as it runs, for debugging
segment      a stretch of tape, traded for one entry that records it again
"""
