package broker

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"time"

	"github.com/warren/warren/internal/settings"
)

// Config holds the settings of a connection. The zero value works. What is set
// here overrides the URL, and a later Config overrides an earlier one.
type Config struct {
	// Addresses lists the nodes of a cluster as host or host:port. They are
	// tried in turn. The default is localhost.
	Addresses []string `env:"ADDRESSES"`

	Username string `env:"USERNAME"`               // default: guest
	Password Secret `env:"PASSWORD" secret:"true"` // default: guest
	VHost    string `env:"VHOST"`                  // default: /

	// Credentials, if set, is asked before every dial, so rotated ones are used.
	Credentials func(ctx context.Context) (username, password string, err error) `json:"-"`

	TLS TLS `env:", prefix=TLS_"`

	// Name labels the connections in the broker's management pages. The default
	// is the program's name.
	Name string `env:"NAME"`

	// Heartbeat, in whole seconds, defaults to 10. A connection that is silent
	// for one and a half times as long is replaced.
	Heartbeat time.Duration `env:"HEARTBEAT"`

	// DialTimeout bounds the attempt on one address. The default is 5 seconds.
	DialTimeout time.Duration `env:"DIAL_TIMEOUT"`

	// MaxBodySize is the broker's max_message_size, which it does not announce.
	// A larger body is refused before it is sent. The default is 16 MiB.
	MaxBodySize int `env:"MAX_BODY_SIZE"`

	// Logger defaults to slog.Default().
	Logger *slog.Logger `json:"-"`
}

// TLS holds the settings of an encrypted connection. An amqps URL, or any field
// but Enabled: new(false), turns it on. Files are PEM, read again at every dial.
type TLS struct {
	Enabled    *bool  `env:"ENABLED"`
	CAFile     string `env:"CA_FILE"` // default: the system's roots
	CertFile   string `env:"CERT_FILE"`
	KeyFile    string `env:"KEY_FILE"`
	ServerName string `env:"SERVER_NAME"` // default: the host dialled

	// ExternalAuth logs in with the client certificate instead of a password.
	ExternalAuth bool `env:"EXTERNAL_AUTH"`

	// Config, if set, is what the fields above are added to.
	Config *tls.Config `json:"-"`
}

// Secret is a string that is hidden when printed, logged or marshalled.
type Secret string

// Format implements fmt.Formatter.
func (Secret) Format(f fmt.State, _ rune) { _, _ = f.Write([]byte("[hidden]")) }

// MarshalText implements encoding.TextMarshaler.
func (Secret) MarshalText() ([]byte, error) { return []byte("[hidden]"), nil }

// Config returns the settings that c connects with, those of its URL included.
func (c *Conn) Config() Config { return c.config }

// FromEnv reads a Config from variables such as WARREN_BROKER_ADDRESSES and
// WARREN_BROKER_TLS_CA_FILE. A misspelled one is an error.
func FromEnv(ctx context.Context) (Config, error) {
	env := settings.NewEnv(settings.Broker)
	var c Config
	env.Read(ctx, "WARREN_BROKER_", &c)
	return c, env.Err()
}

func (c *Config) log() *slog.Logger {
	if c.Logger != nil {
		return c.Logger
	}
	return slog.Default()
}
