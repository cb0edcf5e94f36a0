server:
  port: ${NOT_SET_ANYWHERE}

spring:
  application:
    name: billing
  rabbitmq:
    host: 127.0.0.1
    port: 5673
    username: billing
    password: s3cret
    requested-heartbeat: 30
    listener:
      simple:
        concurrency: 2
        prefetch: 20
        retry:
          enabled: true
          max-attempts: 3
          initial-interval: 5ms

rabbitmq:
  auto-config:
    info-headers:
      source: ${spring.application.name}
    default-exchange:
      durable: true
    default-queue:
      durable: true
      dead-letter-enabled: true
    dead-letter-config:
      queue-postfix: .dead
      dead-letter-exchange:
        name: shop.dlx
    re-queue-config:
      enabled: true
      exchange:
        name: shop.requeue
      queue:
        name: shop.requeue
      routing-key: requeue
      timeout: 200
    exchanges:
      orders:
        name: shop.orders
    queues:
      new-orders:
        name: ${spring.application.name}.orders
        arguments:
          x-max-priority: 5
      audit:
        name: shop.audit
        dead-letter-enabled: false
    bindings:
      new:
        exchange: orders
        queue: new-orders
        routing-key: order.*
