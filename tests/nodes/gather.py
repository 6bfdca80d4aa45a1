"""Has every node send its rank to node 0, as a launcher's nodes meet, and prints what it used."""

import os
import socket
import time

rank, count = int(os.environ["NODE_RANK"]), int(os.environ["ACCELBUS_NODE_COUNT"])
master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    server = socket.create_server(master)
    callers = [server.accept() for _ in range(count - 1)]
    print("heard", *sorted(f"{link.recv(9).decode()}@{peer[0]}" for link, peer in callers))
else:
    while (link := socket.socket()).connect_ex(master) != 0:
        time.sleep(0.05)
    link.sendall(str(rank).encode())
print(os.environ["NCCL_SOCKET_IFNAME"], os.environ["GLOO_SOCKET_IFNAME"])
