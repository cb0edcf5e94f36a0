CREATE TABLE IF NOT EXISTS warren_outbox (
  id           bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  message_id   varchar(255) NOT NULL,
  exchange     varchar(255) NOT NULL,
  routing_key  varchar(255) NOT NULL,
  ordering_key varbinary(255),
  properties   mediumtext NOT NULL,
  payload      longblob NOT NULL,
  size         bigint NOT NULL,
  status       varchar(16) NOT NULL DEFAULT 'pending',
  attempts     integer NOT NULL DEFAULT 0,
  last_error   varchar(1024) NOT NULL DEFAULT '',
  created_at   datetime(6) NOT NULL,
  updated_at   datetime(6) NOT NULL,
  due_at       datetime(6) NOT NULL,
  attempt_at   datetime(6) NOT NULL,
  unsent_key   varbinary(255) AS (CASE WHEN status <> 'sent' THEN ordering_key END) STORED,
  INDEX warren_outbox_by_time (status, attempt_at, id),
  INDEX warren_outbox_by_key (unsent_key, id),
  INDEX warren_outbox_by_failed (status, id)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE IF NOT EXISTS warren_inbox (
  queue      varbinary(255) NOT NULL,
  message_id varbinary(255) NOT NULL,
  created_at datetime(6) NOT NULL,
  PRIMARY KEY (queue, message_id),
  INDEX warren_inbox_by_time (queue, created_at)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS warren_lease (
  id         integer PRIMARY KEY,
  holder     varbinary(64) NOT NULL,
  expires_at datetime(6) NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS warren_schema (version integer PRIMARY KEY) ENGINE=InnoDB;

INSERT IGNORE INTO warren_schema (version) VALUES (1);

INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('handled', 'orders', 'order.placed', NULL, '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'sent', 1, '', '2026-03-02 20:47:23.877231', '2026-03-02 20:47:23.881231', '2026-03-02 20:47:23.877231', '2026-03-02 20:47:23.881231');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('unroutable', 'orders', 'invoice.sent', 'k', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'failed', 1, 'no queue would receive it', '2026-03-02 20:47:23.877231', '2026-03-02 20:47:23.881726', '2026-03-02 20:47:23.877231', '2026-03-02 20:47:23.881726');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('held', 'orders', 'order.placed', 'k', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'held', 0, '', '2026-03-02 20:47:23.877231', '2026-03-02 20:47:23.882949', '2026-03-02 20:47:23.877231', '2026-03-02 20:47:23.877231');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('pending', 'orders', 'order.placed', 'p', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'pending', 0, '', '2026-03-02 20:47:23.884639', '2026-03-02 20:47:23.884639', '2026-03-02 20:47:23.884639', '2026-03-02 20:47:23.884639');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('later', 'orders', 'order.placed', NULL, '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'pending', 0, '', '2026-03-02 20:47:23.884639', '2026-03-02 20:47:23.884639', '2126-12-11 20:47:23.884639', '2126-12-11 20:47:23.884639');
INSERT INTO warren_inbox (queue, message_id, created_at) VALUES ('billing', 'handled', '2026-03-02 20:47:23.882535');
INSERT INTO warren_lease (id, holder, expires_at) VALUES (1, '', '2026-03-02 20:47:33.879648');
