ALTER TABLE {inbox} ADD COLUMN kind varbinary(32), ADD COLUMN failure varbinary(1024);

ALTER TABLE {outbox} ADD COLUMN scheduled_key varbinary(255), ADD INDEX {outbox}_by_message (message_id);

CREATE TABLE IF NOT EXISTS {upgrades} (version integer PRIMARY KEY) ENGINE=InnoDB;

INSERT IGNORE INTO {upgrades} (version) VALUES (2);
