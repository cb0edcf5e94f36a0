ALTER TABLE {inbox} ADD COLUMN kind text;

ALTER TABLE {inbox} ADD COLUMN failure text;

ALTER TABLE {outbox} ADD COLUMN scheduled_key text;

CREATE INDEX IF NOT EXISTS {outbox}_by_message ON {outbox} (message_id)
  WHERE due_at > created_at AND attempts = 0 AND message_id <> '';

CREATE TABLE IF NOT EXISTS {upgrades} (version integer PRIMARY KEY);

INSERT INTO {upgrades} (version) VALUES (2) ON CONFLICT DO NOTHING;
