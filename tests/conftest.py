import gc

from hostler.runtime.green import GC_THRESHOLD

gc.set_threshold(*GC_THRESHOLD)


def pytest_collection_finish():
    gc.freeze()  # or each full collection walks every module and every collected test
