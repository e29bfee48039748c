"""One small checker per guarantee. Each sees only Events, Effects and Stable Storage.

They borrow the shapes of messages and rows from the protocol, and none of its judgement: hashes, signatures,
quorums, policies and norms are all stated again here, so that a mistake there is not shared.
"""
