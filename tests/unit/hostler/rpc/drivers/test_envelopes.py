from hostler.rpc.drivers.broker import BATCH_SIZE, Message, Queue
from hostler.rpc.drivers.envelopes import Request, encode, merge, split

A, B = Queue("a"), Queue("b")


def test_casts_to_one_queue_travel_together_and_calls_alone_in_order():
    casts = [Message(A, b"1"), Message(B, b"2"), Message(A, b"3")]
    calls = [Message(A, b"4", ttl=1), Message(A, b"5", ttl=2)]
    assert merge([*casts, *calls, Message(A, b"6"), Message(B, b"7")]) == [
        Message(A, b"1\n3"),
        Message(B, b"2\n7"),
        *calls,
        Message(A, b"6"),
    ]


def test_what_is_merged_is_bounded_and_splits_again():
    bodies = [encode(Request({"text": f"{n}\n"})) for n in range(BATCH_SIZE + 1)]
    bodies += [b"x" * 700_000] * 2
    parts = [split(message.body) for message in merge([Message(A, body) for body in bodies])]
    assert parts == [bodies[:BATCH_SIZE], bodies[BATCH_SIZE:-1], bodies[-1:]]
    assert len(split(b"\n" * 100_000)) == BATCH_SIZE
