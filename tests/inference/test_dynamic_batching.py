import asyncio
from concurrent.futures import ThreadPoolExecutor

from neurode.inference.dynamic_batching import DynamicBatcher
from tests.api.loans import generate_applicants, train_loan_model


def test_batching_resumes_when_a_lone_client_is_joined_by_others():
    batch_sizes = []

    def process_batch(_key, requests):
        batch_sizes.append(len(requests))
        return requests

    async def send_requests():
        batcher = DynamicBatcher(process_batch)
        for request in range(20):
            assert await batcher.submit("key", request) == request
        for _ in range(3):
            responses = await asyncio.gather(*(batcher.submit("key", each) for each in range(16)))
            assert responses == list(range(16))

    asyncio.run(send_requests())
    assert batch_sizes[-2:] == [16, 16]


def test_concurrent_requests_keep_their_own_options_and_errors(api, name):
    train_loan_model(api, name, target="salary")
    rows = generate_applicants(4)
    rows += [rows[0] | {"age": "old"}, rows[1] | {"age": "$41.50"}]
    queries = [{}, {"interval": 0.5}, {"interval": 0.8}, {"record": False}]
    requests = [(row, query) for row in rows for query in queries]

    def send_request(row, query):
        return api.post(f"/v1/models/{name}/predict", json={"rows": [row]}, params=query).json()

    def get_outcome(request):
        body = send_request(*request)
        return body.get("predictions") or body["detail"]

    expected = list(map(get_outcome, requests))
    assert len(set(map(repr, expected))) == 5 * 3 + 1
    with ThreadPoolExecutor(len(requests)) as executor:
        assert list(executor.map(get_outcome, requests * 3)) == expected * 3
