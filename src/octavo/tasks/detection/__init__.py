"""Boxes, masks and poses: the families' decoders, their scores, and answers in the graph."""
