package broker

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/warren/warren/internal/wait"
	"github.com/warren/warren/topology"
)

const (
	// The shortest times between two requests for a new token, before it expires
	// and after the broker has refused something.
	renewalPause = 100 * time.Millisecond
	refusalPause = time.Second
)

// login is the username and password that a connection has given the broker.
type login struct {
	username, password string
	expires            time.Time // zero unless the password is a token that says when
}

func (c *Config) login(ctx context.Context) (*login, error) {
	if c.Credentials == nil {
		return &login{username: c.Username, password: string(c.Password)}, nil
	}
	username, password, err := c.Credentials(ctx)
	if err != nil {
		return nil, fmt.Errorf("getting credentials: %w", err)
	}
	if c.TLS.ExternalAuth {
		return &login{username: username}, nil
	}
	return &login{username, password, tokenExpiry(password)}, nil
}

// tokenExpiry reads when a JSON Web Token expires. It does not verify the token,
// which is the broker's job, and returns zero for any other password.
func tokenExpiry(password string) time.Time {
	parts := strings.Split(password, ".")
	if len(parts) != 3 {
		return time.Time{}
	}
	var claims struct{ Exp, Iat float64 } // in seconds since 1970
	payload, err := base64.RawURLEncoding.DecodeString(parts[1])
	if err != nil || json.Unmarshal(payload, &claims) != nil || claims.Exp == 0 {
		return time.Time{}
	}
	left := time.Until(time.Unix(int64(claims.Exp), 0))
	lifetime := time.Unix(int64(claims.Exp), 0).Sub(time.Unix(int64(claims.Iat), 0))
	if claims.Iat != 0 && (left <= 0 || left > lifetime) { // this machine's clock is wrong
		left = lifetime
	}
	if left <= 0 {
		return time.Time{}
	}
	return time.Now().Add(left)
}

func (l *login) expired() bool { return !l.expires.IsZero() && !time.Now().Before(l.expires) }

// keepTokenValid asks for a new token each time that half of what is left of the
// current one has passed, until the session ends. The broker leaves a connection
// open when its token expires, but refuses all that it does.
func (s *session) keepTokenValid() {
	var warned *login
	for {
		current := s.login.Load()
		left := time.Until(current.expires)
		if current.expires.IsZero() || !wait.Sleep(s.life, min(max(left/2, renewalPause), left)) {
			return
		}
		err := s.renewLogin(s.life, current, 0)
		if !s.alive() {
			return
		}
		if err != nil && warned != current {
			warned = current
			s.config.log().Warn("warren: cannot renew the token yet", "expires", current.expires, "error", err)
		}
	}
}

// renewIfExpired keeps a call from being made with a token that has expired.
func (s *session) renewIfExpired(ctx context.Context) error {
	if current := s.login.Load(); current.expired() {
		return s.renewLogin(ctx, current, 0)
	}
	return nil
}

// renewAfter asks for a new token if err may mean that the broker refused the
// login used. It reports whether what failed is worth trying again.
func (s *session) renewAfter(ctx context.Context, err error, used *login) bool {
	if s.config.Credentials == nil || !errors.Is(classify(err), topology.ErrAccessRefused) ||
		used.expires.IsZero() && !strings.Contains(err.Error(), "expired") {
		return false
	}
	_ = s.renewLogin(ctx, used, refusalPause) // if it fails, the refusal stands
	return s.login.Load() != used || !s.alive()
}

// renewLogin replaces old with what Config.Credentials gives now, unless that has
// been done or was tried within pause. If old has expired and there is no other,
// it ends the session: calls then wait, and health says why, as in any outage.
func (s *session) renewLogin(ctx context.Context, old *login, pause time.Duration) error {
	if err := s.awaitNoAlarm(ctx); err != nil { // a blocked connection would not answer
		return err
	}
	_, err := call(ctx, s, func() (none struct{}, err error) {
		s.renewing.Lock()
		defer s.renewing.Unlock()
		expired := old.expired()
		if s.login.Load() != old || !expired && time.Since(s.renewalTried) < pause {
			return none, nil
		}
		if !s.alive() {
			return none, s.sock.cause()
		}
		if pause > 0 {
			s.renewalTried = time.Now()
		}
		if err = s.replaceLogin(old); expired && s.login.Load() == old {
			if err == nil {
				err = errors.New("Config.Credentials gave no new one")
			}
			err = fmt.Errorf("the token has expired: %w", err)
			s.sock.fail(err)
		}
		return none, err
	}, nil)
	return err
}

func (s *session) replaceLogin(old *login) error {
	ctx, cancel := context.WithTimeout(s.life, s.config.DialTimeout)
	defer cancel()
	next, err := s.config.login(ctx)
	if err != nil || next.password == old.password {
		return err
	}
	if err := s.conn.UpdateSecret(next.password, "renewed by Config.Credentials"); err != nil {
		return err
	}
	s.login.Store(next)
	return nil
}
