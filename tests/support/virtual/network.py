"""A broker that drops, repeats and delays messages, by chance or as a test says."""

from collections import Counter, defaultdict, deque
from contextlib import contextmanager
from typing import NamedTuple

import msgspec

from hostler.model.errors import HostlerError, Unavailable
from hostler.rpc.bus import Address, BrokerUnavailable, NoReply, RemoteFailure
from tests.support.virtual.kernel import Wakeup

HOP_SECONDS = 0.01
LATE_SECONDS = 25.0
MOST_REMEMBERED = 10_000


class Message(NamedTuple):
    address: Address
    method: str
    body: bytes
    reply: object = None  # for a call, takes the result and the error

    @property
    def argument(self):
        """As JSON values."""
        return msgspec.json.decode(self.body)["body"]


class Network:
    def __init__(self, kernel, seen=None):
        self.kernel, self._seen = kernel, Counter() if seen is None else seen
        self._sent = deque(maxlen=MOST_REMEMBERED)
        self._traps = []  # pairs of a test for messages, and the list of those that it caught
        self.drop_chance = self.repeat_chance = self.delay_chance = 0.0
        self._cut_off = Counter()  # by the name of a process
        self._listeners = defaultdict(list)
        self._queues = defaultdict(list)  # of messages that nobody could take

    def sent(self, method=None):
        """The messages so far, oldest first, whether or not they arrived."""
        return [message for message in self._sent if method in (None, message.method)]

    @contextmanager
    def dropping(self, method, where=lambda message: True):
        """Such messages are lost during the block. It is given the list of them."""
        trap = (lambda message: message.method == method and where(message), [])
        self._traps.append(trap)
        try:
            yield trap[1]
        finally:
            self._traps.remove(trap)

    @contextmanager
    def holding(self, method, where=lambda message: True):
        """As `dropping`, but what is still in the list goes on its way after the block."""
        with self.dropping(method, where) as held:
            yield held
        self.deliver(*held)

    def deliver(self, *messages):
        """Put them in their queues, again if they were there before."""
        for message in messages:
            self.kernel.after(0, self._deliver, message)

    def cut_off(self, name):
        self._cut_off[name] += 1

    def reconnect(self, name):
        self._cut_off[name] -= 1
        self._drain()

    def lose_queues(self):
        self._queues.clear()

    def reaches(self, process):
        return process.alive and not self._cut_off[process.name]

    def listen(self, process, address, handlers):
        living = [each for each in self._listeners[address] if each[0].alive]
        self._listeners[address] = [*living, (process, handlers)]
        self._drain()

    def send(self, process, message):
        if not self.reaches(process):
            raise BrokerUnavailable("The broker cannot be reached.")
        self.kernel.note(process.name, f"sends {message.method}", message.body.decode())
        self._sent.append(message)
        for catches, caught in self._traps:
            if catches(message):
                caught.append(message)
                return
        self._carry(self._deliver, message)

    def _carry(self, deliver, *arguments):
        kernel = self.kernel
        if kernel.chance(self.drop_chance):
            self._seen["message dropped"] += 1
            return
        late = kernel.chance(self.delay_chance)
        self._seen["message delayed"] += late
        kernel.after(self._transit(late), deliver, *arguments)
        if kernel.chance(self.repeat_chance):
            self._seen["message repeated"] += 1
            kernel.after(self._transit(kernel.chance(0.7)), deliver, *arguments)

    def _transit(self, late):
        share = self.kernel.random.random() if self.kernel.jitter else 0
        return self.kernel.disturb(share * LATE_SECONDS) if late else share * HOP_SECONDS

    def _deliver(self, message):
        takers = [each for each in self._listeners[message.address] if self.reaches(each[0])]
        if takers := [each for each in takers if not each[0].paused] or takers:
            process, handlers = self.kernel.random.choice(takers)
            process.spawn(self._handle, process, handlers[message.method], message)
        else:
            self._queues[message.address].append(message)

    def _drain(self):
        queues, self._queues = self._queues, defaultdict(list)
        for queue in queues.values():
            for message in queue:
                self.kernel.after(self._transit(late=False), self._deliver, message)

    def _handle(self, process, handler, message):
        process.step()
        self.kernel.note(process.name, f"takes {message.method}", message.body.decode())
        result = error = None
        try:
            result = handler(msgspec.json.decode(message.body))
        except HostlerError as failure:
            error = (Unavailable if isinstance(failure, Unavailable) else RemoteFailure)(
                str(failure)
            )
        if message.reply:
            process.step()
            body = msgspec.json.encode(result)
            self.kernel.note(process.name, f"answers {message.method}", error or body.decode())
            if self.reaches(process):
                self._carry(message.reply, body, error)


class Link:
    """One process's bus."""

    def __init__(self, network, process):
        self._network, self._process = network, process

    def cast(self, address, method, arguments):
        self._send(address, method, arguments)

    def cast_all(self, method, messages):
        for address, arguments in messages:
            self._send(address, method, arguments)

    def call(self, address, method, arguments, timeout):
        return self._process.call(self._call, address, method, arguments, timeout)

    def _call(self, address, method, arguments, timeout):
        replies, replied = [], Wakeup()

        def reply(body, error):
            if self._network.reaches(self._process):
                replies.append((body, error))
                replied.fire()

        self._send(address, method, arguments, reply)
        if not replied.wait(timeout):
            raise NoReply(f"{address.topic} did not answer {method} in {timeout:g} s")
        body, error = replies[0]
        if error:
            raise error
        return msgspec.json.decode(body)

    def listen(self, address, handlers):
        self._network.listen(self._process, address, handlers)
        return self

    def stop(self):
        """A simulated process only ever crashes."""

    def _send(self, address, method, arguments, reply=None):
        self._process.step()
        body = msgspec.json.encode(arguments)
        self._network.send(self._process, Message(address, method, body, reply))
