CREATE TABLE IF NOT EXISTS warren_outbox (
  id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
  message_id   text NOT NULL,
  exchange     text NOT NULL,
  routing_key  text NOT NULL,
  ordering_key text COLLATE "C",
  properties   text NOT NULL,
  payload      bytea NOT NULL,
  size         bigint NOT NULL,
  status       text NOT NULL DEFAULT 'pending',
  attempts     integer NOT NULL DEFAULT 0,
  last_error   text NOT NULL DEFAULT '',
  created_at   timestamptz NOT NULL,
  updated_at   timestamptz NOT NULL,
  due_at       timestamptz NOT NULL,
  attempt_at   timestamptz NOT NULL
);

CREATE INDEX IF NOT EXISTS warren_outbox_by_time ON warren_outbox (status, attempt_at, id);

CREATE INDEX IF NOT EXISTS warren_outbox_by_key ON warren_outbox (ordering_key, id)
  WHERE status <> 'sent' AND ordering_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS warren_outbox_by_failed ON warren_outbox (id) WHERE status = 'failed';

CREATE TABLE IF NOT EXISTS warren_inbox (
  queue      text COLLATE "C" NOT NULL,
  message_id text COLLATE "C" NOT NULL,
  created_at timestamptz NOT NULL,
  PRIMARY KEY (queue, message_id)
);

CREATE INDEX IF NOT EXISTS warren_inbox_by_time ON warren_inbox (queue, created_at);

CREATE TABLE IF NOT EXISTS warren_lease (
  id         integer PRIMARY KEY,
  holder     text NOT NULL,
  expires_at timestamptz NOT NULL
);

CREATE TABLE IF NOT EXISTS warren_schema (version integer PRIMARY KEY);

INSERT INTO warren_schema (version) VALUES (1) ON CONFLICT DO NOTHING;

INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('handled', 'orders', 'order.placed', NULL, '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', '\x6f726465722000ff', 426, 'sent', 1, '', '2026-03-02 20:47:23.849354Z', '2026-03-02 20:47:23.855787Z', '2026-03-02 20:47:23.849354Z', '2026-03-02 20:47:23.855787Z');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('unroutable', 'orders', 'invoice.sent', 'k', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', '\x6f726465722000ff', 426, 'failed', 1, 'no queue would receive it', '2026-03-02 20:47:23.849354Z', '2026-03-02 20:47:23.856467Z', '2026-03-02 20:47:23.849354Z', '2026-03-02 20:47:23.856467Z');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('held', 'orders', 'order.placed', 'k', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', '\x6f726465722000ff', 426, 'held', 0, '', '2026-03-02 20:47:23.849354Z', '2026-03-02 20:47:23.861896Z', '2026-03-02 20:47:23.849354Z', '2026-03-02 20:47:23.849354Z');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('pending', 'orders', 'order.placed', 'p', '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', '\x6f726465722000ff', 426, 'pending', 0, '', '2026-03-02 20:47:23.865265Z', '2026-03-02 20:47:23.865265Z', '2026-03-02 20:47:23.865265Z', '2026-03-02 20:47:23.865265Z');
INSERT INTO warren_outbox (message_id, exchange, routing_key, ordering_key, properties, payload, size, status, attempts, last_error, created_at, updated_at, due_at, attempt_at) VALUES ('later', 'orders', 'order.placed', NULL, '{"v":1,"timestamp":"2026-03-01T12:00:00Z","correlationId":"c1","type":"Order","contentType":"application/octet-stream","replyTo":"replies","appId":"shop","priority":7,"headers":{"bytes":{"bytes":"AP8="},"flag":true,"large":{"int64":9007199254740993},"list":["a",{"int64":1}],"nothing":null,"share":{"float64":0.5},"small":{"int32":7},"table":{"table":{"inner":"x"}},"text":"é","time":{"time":"2026-03-01T12:00:00Z"}}}', '\x6f726465722000ff', 426, 'pending', 0, '', '2026-03-02 20:47:23.865265Z', '2026-03-02 20:47:23.865265Z', '2126-12-11 20:47:23.865265Z', '2126-12-11 20:47:23.865265Z');
INSERT INTO warren_inbox (queue, message_id, created_at) VALUES ('billing', 'handled', '2026-03-02 20:47:23.857761Z');
INSERT INTO warren_lease (id, holder, expires_at) VALUES (1, '', '2026-03-02 20:47:33.846007Z');
