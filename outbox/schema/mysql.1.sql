CREATE TABLE IF NOT EXISTS {outbox} (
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
  INDEX {outbox}_by_time (status, attempt_at, id),
  INDEX {outbox}_by_key (unsent_key, id),
  INDEX {outbox}_by_failed (status, id)
) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE=utf8mb4_bin;

CREATE TABLE IF NOT EXISTS {inbox} (
  queue      varbinary(255) NOT NULL,
  message_id varbinary(255) NOT NULL,
  created_at datetime(6) NOT NULL,
  PRIMARY KEY (queue, message_id),
  INDEX {inbox}_by_time (queue, created_at)
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS {lease} (
  id         integer PRIMARY KEY,
  holder     varbinary(64) NOT NULL,
  expires_at datetime(6) NOT NULL
) ENGINE=InnoDB;

CREATE TABLE IF NOT EXISTS {schema} (version integer PRIMARY KEY) ENGINE=InnoDB;

INSERT IGNORE INTO {schema} (version) VALUES (1);
