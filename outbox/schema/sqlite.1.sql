CREATE TABLE IF NOT EXISTS {outbox} (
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

CREATE UNIQUE INDEX IF NOT EXISTS {outbox}_by_id ON {outbox} (id);

CREATE INDEX IF NOT EXISTS {outbox}_by_time ON {outbox} (status, attempt_at, id);

CREATE INDEX IF NOT EXISTS {outbox}_by_key ON {outbox} (ordering_key, id)
  WHERE status <> 'sent' AND ordering_key IS NOT NULL;

CREATE INDEX IF NOT EXISTS {outbox}_by_failed ON {outbox} (id) WHERE status = 'failed';

CREATE TABLE IF NOT EXISTS {inbox} (
  queue      text NOT NULL,
  message_id text NOT NULL,
  created_at text NOT NULL
);

CREATE UNIQUE INDEX IF NOT EXISTS {inbox}_by_id ON {inbox} (queue, message_id);

CREATE INDEX IF NOT EXISTS {inbox}_by_time ON {inbox} (queue, created_at);

CREATE TABLE IF NOT EXISTS {lease} (
  id         integer PRIMARY KEY,
  holder     text NOT NULL,
  expires_at text NOT NULL
);

CREATE TABLE IF NOT EXISTS {schema} (version integer PRIMARY KEY);

INSERT INTO {schema} (version) VALUES (1) ON CONFLICT DO NOTHING;
