"""Records what each call changed, and puts it back.

While a call runs, its changes are noted in a *journal*, which `sealing` then turns into a *record*.
To undo, `steps` makes a plan from records and `reversal` carries it out. `recording` is the way in
for a session, and `timeline` for the user.
"""
