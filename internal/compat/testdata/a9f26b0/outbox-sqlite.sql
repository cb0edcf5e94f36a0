CREATE TABLE IF NOT EXISTS warren_outbox (
  id           integer PRIMARY KEY AUTOINCREMENT,
  message_id   text NOT NULL,
  exchange     text NOT NULL,
  routing_key  text NOT NULL,
  ordering_key text,
  properties   text NOT NULL,
  payload      blob NOT NULL,
  size         integer NOT NULL,
  status       text NOT NULL DEFAULT 'pending',
  attempts     integer NOT NULL DEFAULT 0,
  last_error   text NOT NULL DEFAULT '',
  created_at   text NOT NULL,
  updated_at   text NOT NULL,
  due_at       text NOT NULL,
  attempt_at   text NOT NULL
);

CREATE UNIQUE INDEX IF NOT EXISTS warren_outbox_by_id ON warren_outbox (id);

CREATE INDEX IF NOT EXISTS warren_outbox_by_time ON warren_outbox (status, attempt_at, id);

CREATE INDEX IF NOT EXISTS warren_outbox_by_key ON warren_outbox (ordering_key, id)
  WHERE status <> 'sent' AND ordering_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS warren_outbox_by_failed ON warren_outbox (id) WHERE status = 'failed';

CREATE TABLE IF NOT EXISTS warren_inbox (
  queue      text NOT NULL,
  message_id text NOT NULL,
  created_at text NOT NULL
);

CREATE UNIQUE INDEX IF NOT EXISTS warren_inbox_by_id ON warren_inbox (queue, message_id);

CREATE INDEX IF NOT EXISTS warren_inbox_by_time ON warren_inbox (queue, created_at);

CREATE TABLE IF NOT EXISTS warren_lease (
  id         integer PRIMARY KEY,
  holder     text NOT NULL,
  expires_at text NOT NULL
);

CREATE TABLE IF NOT EXISTS warren_schema (version integer PRIMARY KEY);

INSERT INTO warren_schema (version) VALUES (1) ON CONFLICT DO NOTHING;

INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('handled', 'orders', 'order.placed', NULL, '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'sent', 1, '', '2026-03-02 20:47:23.811', '2026-03-02 20:47:23.814', '2026-03-02 20:47:23.811', '2026-03-02 20:47:23.814');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('unroutable', 'orders', 'invoice.sent', 'k', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'failed', 1, 'no queue would receive it', '2026-03-02 20:47:23.811', '2026-03-02 20:47:23.815', '2026-03-02 20:47:23.811', '2026-03-02 20:47:23.815');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('held', 'orders', 'order.placed', 'k', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'held', 0, '', '2026-03-02 20:47:23.811', '2026-03-02 20:47:23.816', '2026-03-02 20:47:23.811', '2026-03-02 20:47:23.811');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('pending', 'orders', 'order.placed', 'p', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'pending', 0, '', '2026-03-02 20:47:23.821', '2026-03-02 20:47:23.821', '2026-03-02 20:47:23.821', '2026-03-02 20:47:23.821');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('later', 'orders', 'order.placed', NULL, '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', X'6f726465722000ff', 426, 'pending', 0, '', '2026-03-02 20:47:23.821', '2026-03-02 20:47:23.821', '2126-12-11 20:47:23.823', '2126-12-11 20:47:23.823');
INSERT INTO warren_inbox (queue, message_id, created_at) VALUES ('billing', 'handled', '2026-03-02 20:47:23.818');
INSERT INTO warren_lease (id, holder, expires_at) VALUES (1, '', '2026-03-02 20:47:33.810');
