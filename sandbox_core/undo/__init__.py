"""Records what each call changed, and puts it back.

While a call runs, its changes are noted in a *journal*, which `sealing` then turns into a *record*.
To undo, `steps` makes a plan from records and `reversal` carries it out. `recording` is the way in
for a session, and `timeline` for the user. The broker writes the journals through `recorder`.
Without one, `shadow` does.
"""

# The class that writes the journals inside the broker. That is another process, and lies below
# this package, so whoever starts a sandbox hands it this name.
RECORDER = "sandbox_core.undo.recorder.JournalRecorder"
