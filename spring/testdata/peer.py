"""Plays the Java service of yaml/application.yml, with a client that shares no code with Warren.

Usage: peer.py URL COMMAND [ARGUMENT...]
"""
import gzip
import io
import json
import struct
import sys
import time
import zipfile
import zlib

import pika

channel = pika.BlockingConnection(pika.URLParameters(sys.argv[1])).channel()
channel.confirm_delivery()


def declare(shape):
    def dead_letters(queue):
        return {"x-dead-letter-exchange": "shop.dlx", "x-dead-letter-routing-key": queue + ".dead"}

    for name in ("shop.dlx", "shop.orders", "shop.requeue"):
        channel.exchange_declare(name, "topic", durable=True)
    configured = {"x-max-priority": 5}
    full = {**configured, **dead_letters("billing.orders")}
    channel.queue_declare("billing.orders", durable=True, arguments=full)
    channel.queue_declare("billing.orders.dead", durable=True, arguments=full if shape == "old" else configured)
    channel.queue_declare("shop.audit", durable=True)
    channel.queue_declare("shop.requeue", durable=True, arguments=dead_letters("shop.requeue"))
    channel.queue_bind("billing.orders.dead", "shop.dlx", "billing.orders.dead")
    channel.queue_bind("billing.orders", "shop.orders", "order.*")
    channel.queue_bind("shop.requeue", "shop.requeue", "requeue")


def publish(body, exchange="shop.orders", key="order.new", encoding="UTF-8", message_id=None, **headers):
    headers = {
        "__TypeId__": "com.acme.Order",
        "correlation-id": "from-java",
        "info": {"spring-application-name": "shop", "execution-time": "Sat Jan 02 15:04:05 UTC 2027"},
        **headers,
    }
    properties = pika.BasicProperties(
        content_type="application/json", content_encoding=encoding, delivery_mode=2, priority=0, message_id=message_id, headers=headers
    )
    channel.basic_publish(exchange, key, body, properties, mandatory=True)


def order(name):
    return json.dumps({"name": name}, ensure_ascii=False).encode()


def batch(*names):
    return b"".join(struct.pack(">i", len(order(name))) + order(name) for name in names)


def zipped(body):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("amqp", body)
    return out.getvalue()


def send():
    packed = {"springBatchFormat": "lengthHeader4", "amqp_batchSize": 3}
    publish(order("plain é"))
    publish(gzip.compress(order("gzip")), encoding="gzip, UTF-8", springAutoDecompress=True)
    publish(zlib.compress(order("deflate")), encoding="deflate:UTF-8", springAutoDecompress=True)
    publish(zipped(order("zip")), encoding="zip", springAutoDecompress=True)
    publish(batch("a", "bad", "c"), message_id="batch", **packed)
    publish(gzip.compress(batch("d", "e", "f")), encoding="gzip, UTF-8", springAutoDecompress=True, **packed)


def dead_letter():
    headers = {"x-original-exchange": "shop.orders", "x-original-routingKey": "order.new", "x-original-queue": "billing.orders"}
    publish(order("revived"), "shop.dlx", "billing.orders.dead", **headers)
    command = json.dumps({"deadLetterQueue": "billing.orders.dead", "messageCount": 1, "reQueuePolicy": None})
    publish(command, "shop.requeue", "requeue", __TypeId__="com.societegenerale.commons.amqp.core.requeue.ReQueueMessage")


def read(queue):
    method, properties, body = next(channel.consume(queue, inactivity_timeout=60))
    channel.basic_ack(method.delivery_tag)
    headers, bodies = properties.headers, [body]
    if headers.get("springBatchFormat") == "lengthHeader4":
        bodies = []
        while body:
            (length,) = struct.unpack(">i", body[:4])
            bodies.append(body[4 : 4 + length])
            body = body[4 + length :]
    time.strptime(headers["info"]["execution-time"][:19], "%a %b %d %H:%M:%S")
    message = {
        "ID": properties.message_id,
        "CorrelationID": properties.correlation_id,
        "Content": properties.content_type + " " + properties.content_encoding,
        "Persistent": properties.delivery_mode == 2,
        "Headers": headers,
        "Names": [json.loads(b.decode(properties.content_encoding))["name"] for b in bodies],
    }
    json.dump(message, sys.stdout, default=lambda value: int(str(value).rstrip("L")))


globals()[sys.argv[2]](*sys.argv[3:])
channel.connection.close()
