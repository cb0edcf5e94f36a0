"""A plain AMQP client for the tests of package rpc.

peer.py URL QUEUE serve N         doubles the number in each of N requests
peer.py URL QUEUE call BODY...    sends each body, and prints each reply on a line
"""
import json
import sys

import pika

DIRECT = "amq.rabbitmq.reply-to"


def serve(channel, queue, count):
    for served, (method, request, body) in enumerate(channel.consume(queue), 1):
        reply = pika.BasicProperties(correlation_id=request.correlation_id)
        channel.basic_publish("", request.reply_to, json.dumps(2 * json.loads(body)), reply)
        channel.basic_ack(method.delivery_tag)
        if served == int(count):
            return


def call(channel, queue, *bodies):
    replies = []
    channel.basic_consume(DIRECT, lambda _, __, reply, body: replies.append((reply, body)), auto_ack=True)
    for n, body in enumerate(bodies):
        channel.basic_publish("", queue, body, pika.BasicProperties(reply_to=DIRECT, correlation_id=str(n)))
        while len(replies) <= n:
            channel.connection.process_data_events(time_limit=1)
    for reply, body in replies:
        print(reply.correlation_id, reply.content_type, body.decode(), (reply.headers or {}).get("x-warren-error"))


url, queue, command, *arguments = sys.argv[1:]
with pika.BlockingConnection(pika.URLParameters(url)) as connection:
    {"serve": serve, "call": call}[command](connection.channel(), queue, *arguments)
