package broker

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/settings"
)

// complete fills c from url and then from the defaults.
func (c Config) complete(url string) (Config, error) {
	fromURL, err := parseURL(url)
	if err != nil {
		return c, err
	}
	c = settings.Fill(settings.Fill(c, fromURL), Config{
		Addresses: []string{"localhost"}, Username: "guest", Password: "guest", VHost: "/",
		Name: filepath.Base(os.Args[0]), Heartbeat: 10 * time.Second, DialTimeout: 5 * time.Second,
	})
	if c.Heartbeat < time.Second || c.DialTimeout < 0 || c.MaxBodySize < 0 {
		return c, errors.New("Config.Heartbeat must be at least a second, and DialTimeout and MaxBodySize positive")
	}
	addresses := make([]string, len(c.Addresses))
	for i, address := range c.Addresses {
		if addresses[i], err = withPort(address, c.TLS.on()); err != nil {
			return c, err
		}
	}
	c.Addresses = addresses
	return c, nil
}

// dialled is a connection that has completed its handshake.
type dialled struct {
	conn    *amqp.Connection
	sock    *socket
	address string
	purpose string
	login   *login
}

// loginError means that a broker answered, and did not let the user in.
type loginError struct{ error }

func (e loginError) Unwrap() error { return e.error }

// dial opens one connection to one node.
func (c *Config) dial(ctx context.Context, address, purpose string) (*dialled, error) {
	ctx, cancel := context.WithTimeout(ctx, c.DialTimeout)
	defer cancel()
	login, err := c.login(ctx)
	if err != nil {
		return nil, err
	}
	var auth amqp.Authentication = &amqp.PlainAuth{Username: login.username, Password: login.password}
	if c.TLS.ExternalAuth {
		auth = &amqp.ExternalAuth{}
	}
	sock, err := c.openSocket(ctx, address)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { sock.fail(ctx.Err()) })
	properties := amqp.NewConnectionProperties()
	properties.SetClientConnectionName(c.Name + " (" + purpose + ")")
	conn, err := amqp.Open(sock, amqp.Config{
		SASL: []amqp.Authentication{auth}, Vhost: c.VHost, Heartbeat: c.Heartbeat,
		FrameSize: defaultFrameSize, Properties: properties, Locale: "en_US",
	})
	if !stop() {
		err = fmt.Errorf("no AMQP handshake: %w", ctx.Err())
	}
	if err != nil {
		sock.shut() // the client may or may not have closed it yet
		return nil, c.handshakeError(err, sock.cause(), login)
	}
	sock.frameSize.Store(int64(conn.Config.FrameSize))
	if purpose == forConsuming {
		// The client makes room for a body only up to FrameSize, and then grows it
		// frame by frame, which copies a large one several times. Its only other use
		// of the field is to cut up what it publishes, and this connection never does.
		conn.Config.FrameSize = max(c.MaxBodySize, defaultMaxBodySize)
	}
	sock.expectWithin(conn.Config.Heartbeat * 3 / 2)
	return &dialled{conn, sock, address, purpose, login}, nil
}

// handshakeError explains err. socketErr is why the socket ended, which is
// net.ErrClosed if nothing was wrong with it.
func (c *Config) handshakeError(err, socketErr error, login *login) error {
	user := login.username
	refusal, _ := errors.AsType[*amqp.Error](err)
	switch {
	case refusal == nil:
		return err
	case errors.Is(err, amqp.ErrCredentials) && settings.CheckQuotes(login.password) != nil:
		return loginError{fmt.Errorf("login refused for user %q: the password is in quotes, which an env file keeps as part of it", user)}
	case errors.Is(err, amqp.ErrCredentials):
		return loginError{fmt.Errorf("login refused for user %q: wrong username or password, or the connection was lost", user)}
	case errors.Is(err, amqp.ErrVhost) || refusal.Code == amqp.NotAllowed:
		return loginError{fmt.Errorf("user %q cannot open vhost %q (check its name, the permissions and any limit on connections): %w", user, c.VHost, err)}
	case !refusal.Server && !errors.Is(err, amqp.ErrSASL):
		if errors.Is(socketErr, net.ErrClosed) {
			socketErr = errors.New("the answer is not AMQP 0-9-1")
		}
		if c.TLS.on() { // in TLS 1.3 a client learns of its rejection only now, and a reset may overtake the reason
			return fmt.Errorf("no AMQP handshake after that of TLS (check the client certificate and the port): %w", socketErr)
		}
		return fmt.Errorf("no AMQP handshake (check the port and whether it wants TLS): %w", socketErr)
	}
	return err
}

func (c *Config) openSocket(ctx context.Context, address string) (*socket, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	if !c.TLS.on() {
		return newSocket(raw, raw), nil
	}
	config, err := c.TLS.config(address)
	if err == nil {
		encrypted := tls.Client(raw, config)
		if err = encrypted.HandshakeContext(ctx); err == nil {
			return newSocket(raw, encrypted), nil
		}
	}
	_ = raw.Close()
	return nil, fmt.Errorf("TLS: %w", err)
}

func (t TLS) on() bool {
	if t.Enabled != nil {
		return *t.Enabled
	}
	return t != TLS{}
}

func (t TLS) config(address string) (*tls.Config, error) {
	config := cmp.Or(t.Config.Clone(), &tls.Config{})
	host, _, _ := net.SplitHostPort(address)
	config.ServerName = cmp.Or(t.ServerName, config.ServerName, host)
	if t.CAFile != "" {
		pem, err := os.ReadFile(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("reading the CA certificate: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate", t.CAFile)
		}
	}
	if t.CertFile != "" || t.KeyFile != "" {
		cert, err := tls.LoadX509KeyPair(t.CertFile, cmp.Or(t.KeyFile, t.CertFile))
		if err != nil {
			return nil, fmt.Errorf("reading the client certificate: %w", err)
		}
		config.Certificates = []tls.Certificate{cert}
	}
	return config, nil
}
