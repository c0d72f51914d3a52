"""Keeps a network namespace alive, and hands out sockets made in it. See remote.py."""

import socket

control = socket.socket(fileno=0)
control.send(b".")
while request := control.recv(2):
    with socket.socket(*request) as made:
        socket.send_fds(control, [b"."], [made.fileno()])
