from concurrent.futures import ThreadPoolExecutor

from hostler.runtime.fair_semaphore import FairSemaphore
from tests.support.waiting import until


def test_owners_take_turns_however_long_their_queues():
    shares, order = FairSemaphore("jobs", 10, most_running=1), []

    def job(owner):
        with shares.take(owner):
            order.append(owner)

    with ThreadPoolExecutor(5) as pool, shares.take("first"):
        for number, owner in enumerate("aaabc", 1):
            pool.submit(job, owner)
            until(lambda n=number: sum(map(shares.waiting, "abc")) == n, "it to queue")
    assert "".join(order) == "abcaa"


def test_a_crowd_leaves_a_smaller_share_but_shuts_nobody_out():
    shares = FairSemaphore("jobs", 10, capacity=10)
    crowd = shares.take("a", 10)
    with ThreadPoolExecutor(1) as pool, shares.take("b"):
        second = pool.submit(shares.take, "b")
        until(lambda: shares.waiting("b"), "the second to queue")
        crowd.linger(2)
        second.result(30).end()
