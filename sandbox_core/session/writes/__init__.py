"""The answers to the broker: which writes go ahead, which are held, and which are refused."""
