"""Which of a command's writes go ahead, which are held, and which are refused.

For each operation that the broker asks about, `facts` reads the disk, `decision` decides, and
`judge` acts. All of that runs on the judge's thread. `held/` keeps the copies.
"""
