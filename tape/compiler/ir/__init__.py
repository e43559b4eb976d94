"""The intermediate representations: the traced graph, and the nodes that passes work on."""
