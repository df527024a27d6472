from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from neurode.errors import TooLarge
from neurode.jobs.memory import reserve_memory, scope_memory_reservation
from neurode.system_memory import get_available_bytes


def run_reserving_job(estimated_bytes):
    with scope_memory_reservation():
        reserve_memory(estimated_bytes)


def test_a_job_that_fits_only_alone_waits_and_one_that_never_fits_fails():
    most_bytes = get_available_bytes() * 2 // 3
    with ThreadPoolExecutor() as executor:
        with scope_memory_reservation():
            reserve_memory(most_bytes)
            executor.submit(run_reserving_job, 1000).result(timeout=30)
            with pytest.raises(TooLarge):
                executor.submit(run_reserving_job, 1000 * most_bytes).result(timeout=30)
            waiting_job = executor.submit(run_reserving_job, most_bytes)
            assert not wait([waiting_job], timeout=0.2).done
        waiting_job.result(timeout=30)
