import socket

from betimes.supervisor.ports import check_address


def test_a_port_that_was_picked_is_given_to_no_other_program_before_the_server_binds():
    picked = {check_address("127.0.0.1", 0) for _ in range(100)}
    for _ in range(3_000):
        with socket.socket() as other:
            other.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            other.bind(("127.0.0.1", 0))
            assert other.getsockname() not in picked
    for address in picked:
        socket.create_server(address).close()
