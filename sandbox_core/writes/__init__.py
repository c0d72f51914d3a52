"""The answers to the broker: which writes go ahead, which are held, and which are refused.

`judge` finds each write's route. All of it runs on the judge's thread.
"""
