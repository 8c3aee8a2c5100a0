"""redis-py against HOST PORT: on its default settings, then in each version of RESP."""

import sys
import unittest

import redis

raises = unittest.TestCase().assertRaises
host, port = sys.argv[1:]
for settings in {}, {"protocol": 2}, {"protocol": 3, "client_name": "py"}:
    client = redis.Redis(host, int(port), **settings)
    assert client.ping() and client.flushall()
    value = bytes(range(256)) * 4096
    assert client.set("big", value, ex=100) and client.get("big") == value
    assert client.set("big", "other", nx=True) is None
    assert client.mset({"a": 1, "b": 2}) and client.mget("a", "none", "b") == [b"1", None, b"2"]
    assert client.incr("a") == 2 and client.delete("a", "none") == 1 and client.exists("b") == 1
    assert client.info()["db0"]["keys"] == client.dbsize() == 2
    assert client.config_get("maxmemory-*") == {"maxmemory-policy": "noeviction"}
    assert client.command()["get"]["arity"] == 2

    pipeline = client.pipeline(transaction=False)
    for _ in range(10_000):
        pipeline.incr("n")
    assert pipeline.execute() == list(range(1, 10_001))

    # By default a pipeline is a transaction.
    assert client.pipeline().set("t", 1).incr("t").get("t").execute() == [True, 2, b"2"]
    with raises(redis.ResponseError):
        client.pipeline().incr("t").execute_command("NONSENSE").execute()
    assert client.get("t") == b"2"

    with client.pipeline() as pipeline, raises(redis.WatchError):
        pipeline.watch("t")
        client.set("t", 10)
        pipeline.multi()
        pipeline.incr("t").execute()

    def double(pipeline):
        number = int(pipeline.get("t"))
        pipeline.multi()
        pipeline.set("t", 2 * number)

    assert client.transaction(double, "t") == [True] and client.get("t") == b"20"

    with client.pubsub() as subscriber:
        channel = f"news {settings}"
        subscriber.subscribe(channel)
        assert subscriber.get_message(timeout=10)["type"] == "subscribe"
        assert client.publish(channel, "hello") == 1
        assert subscriber.get_message(timeout=10)["data"] == b"hello"
print(f"ok: redis-py {redis.__version__}")
