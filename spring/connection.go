package spring

import (
	"cmp"
	"math"
	"net"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/broker"
	"github.com/warren/warren/internal/settings"
)

// Boot's addresses are not URLs: nothing in them is percent-decoded.
var addressParts = regexp.MustCompile(`^(?:(amqps?)://)?(?:([^:@]*)(?::(.*))?@)?((?:\[[0-9a-fA-F:.]+\]|[\w.-]+)(?::\d{1,5})?)(/.*)?$`)

func readConnection(rabbit key) broker.Config {
	username, password, ssl := rabbit.at("username"), rabbit.at("password"), rabbit.at("ssl")
	c := broker.Config{Username: singleValue(username), Password: broker.Secret(password.text()), VHost: singleValue(rabbit.at("virtual-host"))}
	bundle := strings.TrimSpace(ssl.at("bundle").text())
	if c.TLS.Enabled = ssl.at("enabled").flag(); bundle != "" {
		c.TLS.Enabled = new(true) // in Boot a bundle beats enabled: false
	}
	if readAddresses(rabbit.at("addresses"), &c); len(c.Addresses) > 0 {
		rabbit.at("host").skip()
		rabbit.at("port").skip()
	} else {
		readHost(rabbit, &c)
	}
	warnOfEmptyLogin(username, c.Username)
	warnOfEmptyLogin(password, string(c.Password))
	if or(c.TLS.Enabled, false) {
		c.TLS.Config = readTLS(ssl, bundle)
	} else if ssl.skip(); bundle != "" {
		ssl.at("bundle").warn("is ignored: the first address starts with amqp://, so the connection is not encrypted")
	}

	heartbeat := rabbit.at("requested-heartbeat")
	if d := heartbeat.duration(time.Second); d != nil && *d < time.Second {
		heartbeat.warn("is ignored: heartbeats stay on, since without them a dead connection goes unnoticed")
	} else {
		c.Heartbeat = or(d, 0).Truncate(time.Second)
	}
	timeout := rabbit.at("connection-timeout")
	if d := timeout.duration(time.Millisecond); d != nil && *d == 0 {
		timeout.warn("is ignored: an attempt to connect always has a time limit")
	} else {
		c.DialTimeout = or(d, 0)
	}
	return c
}

// nextKey matches a key that YAML has folded into the value on the line above it.
var nextKey = regexp.MustCompile(`\s[\w.-]+[:=]`)

const runsOn = "runs on into another key; check the indentation, and put a space after each colon"

// singleValue returns a text that errors from the broker will quote, and so must
// not have swallowed the password's line.
func singleValue(k key) string {
	text := k.text()
	if nextKey.MatchString(text) {
		k.fail(runsOn)
	}
	return text
}

func warnOfEmptyLogin(k key, used string) {
	if k.strongest() != nil && used == "" {
		k.warn("is empty, which Spring would send as it is; Warren sends guest")
	}
}

func readHost(rabbit key, c *broker.Config) {
	k := rabbit.at("host")
	host, port := strings.TrimSpace(singleValue(k)), or(rabbit.at("port").number(1, math.MaxUint16), 0)
	name, ownPort, err := settings.HostPort(host)
	switch {
	case strings.ContainsAny(host, "@/,"):
		k.fail("takes one host name; a URL or a list goes in addresses")
	case k.env.unresolved[k.String()] != "":
		// It has a warning. The topology is still of use, and so is the rest with other Addresses.
	case err != nil:
		k.check(err)
	case ownPort != 0 && port != 0 && ownPort != port:
		k.fail("has a port that differs from spring.rabbitmq.port; keep one of them")
	case ownPort != 0:
		k.warn("has a port, which Warren uses and Spring does not accept here; it belongs in port")
		fallthrough
	default:
		host, port = name, cmp.Or(port, ownPort)
	}
	if port != 0 {
		host = net.JoinHostPort(cmp.Or(host, "localhost"), strconv.Itoa(port))
	}
	if host != "" {
		c.Addresses = []string{host}
	}
}

// readAddresses lets the first entry's scheme, login and vhost beat the separate keys.
func readAddresses(addresses key, c *broker.Config) {
	list := addresses.list()
	addresses.check(settings.CheckQuotes(strings.Join(list, ",")))
	for i, address := range list {
		parts := addressParts.FindStringSubmatch(address)
		if parts == nil { // not quoted, as it may hold a password
			addresses.fail("entry %d is not of the form [amqp[s]://][user:password@]host[:port][/vhost]", i+1)
			continue
		}
		scheme, username, password, vhost := parts[1], parts[2], parts[3], parts[5]
		if nextKey.MatchString(username+":") || nextKey.MatchString(vhost) {
			addresses.fail(runsOn)
		}
		if c.Addresses = append(c.Addresses, parts[4]); i > 0 {
			continue
		}
		if scheme != "" {
			c.TLS.Enabled = new(scheme == "amqps")
		}
		c.Username, c.Password = cmp.Or(username, c.Username), cmp.Or(broker.Secret(password), c.Password)
		if vhost != "" {
			c.VHost = cmp.Or(vhost[1:], "/")
		}
	}
}

// warnOfPublishing names the settings that ask for less than Warren always does.
func warnOfPublishing(rabbit key) {
	const confirms, returns = "every publish is confirmed", "an unroutable message is an error unless it has AllowUnroutable"
	if kind := rabbit.at("publisher-confirm-type"); kind.word() == "none" {
		kind.ignore(confirms)
	}
	template := rabbit.at("template")
	for _, always := range []struct {
		key
		why string
	}{{rabbit.at("publisher-confirms"), confirms}, {rabbit.at("publisher-returns"), returns}, {template.at("mandatory"), returns}} {
		if !or(always.flag(), true) {
			always.ignore(always.why)
		}
	}
	template.at("exchange").ignore("each message names its own Exchange")
	template.at("routing-key").ignore("each message names its own RoutingKey")
	if retry := template.at("retry"); or(retry.at("enabled").flag(), false) {
		retry.ignore("Publish waits out an outage until its context ends")
	} else {
		retry.skip()
	}
}
