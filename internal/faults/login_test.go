package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren"
	"github.com/warren/warren/broker"
	rt "github.com/warren/warren/internal/rabbittest"
)

// Every password here holds this, however it is encoded or cut at punctuation.
const secret = "s3cr3t"

func expectNoSecret(t *testing.T, what, text string) {
	t.Helper()
	if strings.Contains(strings.ToLower(text), secret) {
		t.Errorf("%s holds the password: %s", what, text)
	}
}

func TestAWrongFirstDialFailsPromptlyAndSaysWhy(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	user, _ := v.User(".*", ".*", ".*")
	v.Do(http.MethodPut, "users/"+user, map[string]string{"password": secret, "tags": ""})
	open, l := address(sharedNode(t)), shared.tls
	login := "://" + user + ":" + secret + "@"
	plainURL, tlsURL := "amqp"+login+open+"/"+v.Name, "amqps"+login+l.address+"/"+v.Name
	right := broker.TLS{CAFile: l.trusted + ".ca", CertFile: l.trusted}
	rt.Dial(t, plainURL)
	rt.Dial(t, tlsURL, broker.Config{TLS: right}) // so each case has only the fault that it names
	closed := newProxy(t, open)
	closed.set(refusing)

	for name, c := range map[string]struct {
		url  string
		tls  broker.TLS
		want string
	}{
		"password":                 {url: strings.Replace(plainURL, secret, secret+"x", 1), want: "password"},
		"user":                     {url: strings.Replace(plainURL, user, "nobody", 1), want: `"nobody"`},
		"missing vhost":            {url: plainURL + "x", want: `vhost "` + v.Name + `x"`},
		"forbidden vhost":          {url: "amqp" + login + open + "/", want: `vhost "/"`},
		"unknown authority":        {tlsURL, broker.TLS{CAFile: l.stranger + ".ca", CertFile: l.trusted}, "unknown authority"},
		"server name":              {tlsURL, broker.TLS{CAFile: right.CAFile, CertFile: l.trusted, ServerName: "other"}, "certificate is not valid"},
		"no client certificate":    {tlsURL, broker.TLS{CAFile: right.CAFile}, "certificate"},
		"wrong client certificate": {tlsURL, broker.TLS{CAFile: right.CAFile, CertFile: l.stranger}, "certificate"},
		"missing file":             {tlsURL, broker.TLS{CAFile: l.trusted + ".missing"}, ".missing"},
		"TLS on the plain port":    {"amqps" + login + open, right, "TLS"},
		"plain on the TLS port":    {url: "amqp" + login + l.address, want: "TLS"},
		"not a broker":             {url: "amqp" + login + closed.address, want: "handshake"},
	} {
		t.Run(name, func(t *testing.T) {
			log := newTranscript(t)
			within(t, "Dial", 3*time.Second, func() { // the broker sits on a bad login for that long
				_, err := broker.Dial(t.Context(), c.url, broker.Config{TLS: c.tls, DialTimeout: rt.Patience, Logger: log.logger()})
				if !strings.Contains(fmt.Sprint(err), c.want) {
					t.Errorf("got %v, want %q in it", err, c.want)
				}
				expectNoSecret(t, "the error or log", fmt.Sprintf("%v %+v %#v %s", err, err, err, log))
			})
		})
	}
}

func TestAMistypedURLNeverShowsItsPassword(t *testing.T) {
	// Credentials come before the socket, so nothing is looked up or dialled,
	// whatever the parser takes for a host.
	noDial := broker.Config{Credentials: func(context.Context) (string, string, error) { return "", "", errDeclined }}
	passwords := []string{secret}
	for _, mark := range strings.Split("/ ? # % @ : , [ ] \\ \t \n \x00 é %zz ,amqp://", " ") {
		passwords = append(passwords, mark+secret, secret+mark, secret+mark+secret, "12"+mark+secret)
	}
	for _, password := range append(passwords, secret+" "+secret) {
		for _, form := range []string{
			"amqp://user:%s@127.0.0.1:1/", "amqp://user:%s@127.0.0.1:port/", "amqp://user:%s@[::1/", "amqp://user:%s@127.0.0.1:1/%%zz",
			"amqp://user:%s@127.0.0.1:1?heartbeat=x", "user:%s@127.0.0.1:1", "amqp:/user:%s@127.0.0.1:1", "http://user:%s@127.0.0.1:1",
			`"amqp://user:%s@127.0.0.1:1"`, "amqp://user:%s@127.0.0.1:1,user:%[1]s@127.0.0.1:2",
		} {
			url := fmt.Sprintf(form, password)
			_, err := broker.Dial(t.Context(), url, noDial)
			expectNoSecret(t, fmt.Sprintf("the error for %q", url), fmt.Sprint(err))
		}
	}
	_, err := broker.Dial(t.Context(), "amqp://user:"+secret, noDial)
	expectNoSecret(t, "the error for a URL without its host", fmt.Sprint(err))
	_, err = broker.Dial(t.Context(), "", noDial, broker.Config{Addresses: []string{"amqp://user:" + secret + "@127.0.0.1:1"}})
	expectNoSecret(t, "the error for a URL among the addresses", fmt.Sprint(err))
}

func TestAPrintedConfigOrConnHidesThePassword(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	user, userURL := v.User(".*", ".*", ".*")
	v.Do(http.MethodPut, "users/"+user, map[string]string{"password": secret, "tags": ""})
	config := broker.Config{Password: secret}
	conn := rt.Dial(t, userURL, config)
	for _, value := range []any{config, &config, []broker.Option{config}, conn, conn.Status()} {
		log := &transcript{}
		log.logger().Info("", "value", value)
		slog.New(slog.NewJSONHandler(log, nil)).Info("", "value", value)
		encoded, err := json.Marshal(value)
		rt.Must(t, err)
		expectNoSecret(t, fmt.Sprintf("a printed %T", value), fmt.Sprintf("%v %+[1]v %#[1]v %[1]s %s %s", value, encoded, log))
	}
}

func TestRotatedCredentialsAreUsedOnTheNextDial(t *testing.T) {
	t.Parallel()
	v := newVHost(t)
	user, userURL := v.User(".*", ".*", ".*")
	var password atomic.Value
	rotate := func(to string) { v.Do(http.MethodPut, "users/"+user, map[string]string{"password": to, "tags": ""}) }
	rotate(secret + "1")
	password.Store(secret + "1")
	c := queues("work")
	c.DefaultQueue.Delays = new(false)
	g := newRig(t, userURL, c, broker.Config{Credentials: func(context.Context) (string, string, error) {
		return user, password.Load().(string), nil
	}})
	got := make(chan struct{}, 1)
	g.HandleFunc("work", func(context.Context, *warren.Message) error { got <- struct{}{}; return nil })
	rt.Run(t, g)

	rotate(secret + "2")
	g.proxy.cut()
	rt.Eventually(t, "the old password is refused", func() bool { return strings.Contains(g.conn.Status().LastError, "login refused") })
	g.expectUnready("login refused")
	_, health := g.probe("/")
	password.Store(secret + "2")
	g.send("work", "after")
	rt.Receive(t, got)
	g.awaitReady()
	expectNoSecret(t, "health or the log", health+g.log.String())
}
