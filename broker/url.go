package broker

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/settings"
)

// errURL never quotes the URL or a parser's complaint: either may hold a password.
var errURL = errors.New("the broker URL is not of the form amqp[s]://user:password@host:port[,host:port]/vhost; " +
	"percent-encode any of / ? # % @ and spaces in the user, password and vhost")

var (
	nextURL  = regexp.MustCompile(`(?i),\s*(amqps?://)`)
	urlParts = regexp.MustCompile(`(?i)^(amqps?://(?:[^/?#]*@)?)([^/?#@]*)([^@#]*)$`)
)

// parseURL reads one URL, which may list several hosts, or several URLs joined
// by commas. The first gives the login and the other settings.
func parseURL(text string) (Config, error) {
	var c Config
	if text = strings.TrimSpace(text); text == "" {
		return c, nil
	}
	if err := settings.CheckQuotes(text); err != nil {
		return c, fmt.Errorf("the broker URL %w", settings.WithoutValue(err))
	}
	for one := range strings.SplitSeq(nextURL.ReplaceAllString(text, "\n$1"), "\n") {
		parts := urlParts.FindStringSubmatch(one)
		if parts == nil {
			return Config{}, errURL
		}
		for host := range strings.SplitSeq(parts[2], ",") {
			if host = strings.TrimSpace(host); host == "" && parts[2] != "" {
				continue // a stray comma, which must not stand for localhost
			}
			single := parts[1] + host + parts[3]
			uri, err := amqp.ParseURI(single)
			if err != nil {
				return Config{}, errURL
			}
			u, err := url.Parse(single)
			if err != nil {
				return Config{}, errURL
			}
			if c.Addresses == nil {
				c = configOf(uri, u.Query())
			} else if c.TLS.on() != (uri.Scheme == "amqps") {
				return Config{}, errors.New("the broker URLs mix amqp:// and amqps://; all nodes are reached in the same way")
			}
			c.Addresses = append(c.Addresses, cmp.Or(u.Host, uri.Host))
		}
	}
	if c.Addresses == nil {
		return c, errURL
	}
	return c, nil
}

func configOf(uri amqp.URI, query url.Values) Config {
	seconds, _ := strconv.Atoi(query.Get("heartbeat")) // ParseURI has checked it
	c := Config{
		Username: uri.Username, Password: Secret(uri.Password), VHost: uri.Vhost,
		Heartbeat:   time.Duration(seconds) * time.Second,
		DialTimeout: time.Duration(uri.ConnectionTimeout) * time.Millisecond,
	}
	if uri.Scheme == "amqps" {
		c.TLS = TLS{
			Enabled: new(true), CAFile: uri.CACertFile, CertFile: uri.CertFile, KeyFile: uri.KeyFile, ServerName: uri.ServerName,
			ExternalAuth: slices.ContainsFunc(uri.AuthMechanism, func(m string) bool { return strings.EqualFold(m, "external") }),
		}
	}
	return c
}

// withPort adds the default port to an address that has none. Its errors do not
// quote the address, which may be a misplaced password.
func withPort(address string, encrypted bool) (string, error) {
	if strings.ContainsAny(address, "@/") {
		return "", errors.New("Config.Addresses takes host or host:port, not a URL")
	}
	host, port, err := settings.HostPort(address)
	if err != nil {
		return "", fmt.Errorf("an address of the broker %w", settings.WithoutValue(err))
	}
	usual := 5672
	if encrypted {
		usual = 5671
	}
	return net.JoinHostPort(host, strconv.Itoa(cmp.Or(port, usual))), nil
}
