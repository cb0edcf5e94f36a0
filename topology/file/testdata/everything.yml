# Sets every kind of key.
info-headers:
  team: payments
  region: ${WARREN_TEST_REGION:eu}

default-exchange:
  type: direct
default-queue:
  max-length: 100000

exchanges:
  orders:
    name: shop.orders
    type: topic
    durable: true
    arguments:
      alternate-exchange: lost
  audit:
    type: headers
    internal: true
    auto-delete: false
    delayed: false
    external: false

queues:
  billing:
    type: quorum
    ttl: 36h
    max-bytes: 1048576
    single-active-consumer: true
    delivery-limit: 10
    dead-letter-to:
      exchange: orders
      routing-key: failed
      queue: parked
    arguments:
      x-consumer-timeout: 60000
      x-overflow: null
    also-accept:
      x-expires: 1000
  live:
    name: shop.live
    durable: false
    exclusive: true
    auto-delete: true
    max-priority: 5
    dead-letter-enabled: false
    delays: false
    external: false
  mail:

bindings:
  new:
    exchange: orders
    queue: billing
    routing-key: order.*
  copy:
    exchange: orders
    to-exchange: audit
    routing-key: "#"
    external: true
  urgent:
    exchange: audit
    queue: live
    arguments:
      x-match: any
      level: 3
      code: "3"
      share: 0.5
      paid: true
      tags: [a, 1]

dead-letter-config:
  queue-postfix: .dead
  dead-letter-exchange:
    name: shop.dlx
  dead-letter-queue:
    type: classic

re-queue-config:
  exchange:
    name: shop.requeue
  queue:
    name: shop.requeue
  routing-key: requeue
  threshold: 5
  timeout: 1500
  cron: 0 0 * * * *
  message-count: 20
